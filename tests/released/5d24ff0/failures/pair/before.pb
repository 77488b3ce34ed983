
5
ReluPlaceholder*
dtype0*
shape
:
€
Const_2Const*
dtype0*a
valueXBV"H¥j×>·Çè>Ã=Ï½Á¾|õ¾Œ¾F0¨>•Fý>1S>÷D‹¾\ÿÿ¾Ø\‰¾# W>r˜ý>Dy¦>h¾%ö¾³@À¾
(
secondMatMulReluConst_2*
T0"†