
;
xPlaceholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
–
ConstConst*
dtype0*y
valuepBn"`¥j×>·Çè>Ã=Ï½Á¾|õ¾Œ¾F0¨>•Fı>1S>÷D‹¾\ÿÿ¾Ø\‰¾# W>r˜ı>Dy¦>h¾%ö¾³@À¾iy™=È¶é>/Ö>‘»æ¡Ø¾üÓç¾
"
firstMatMulxConst*
T0
L
Const_1Const*
dtype0*-
value$B""©Úµ?î1º?‰?!?øA?<\?
#
MulMulfirstConst_1*
T0

ReluReluMul*
T0
€
Const_2Const*
dtype0*a
valueXBV"H¥j×>·Çè>Ã=Ï½Á¾|õ¾Œ¾F0¨>•Fı>1S>÷D‹¾\ÿÿ¾Ø\‰¾# W>r˜ı>Dy¦>h¾%ö¾³@À¾
(
secondMatMulReluConst_2*
T0
@
Const_3Const*
dtype0*!
valueB"¥j×>·Çè>Ã=
&
yBiasAddsecondConst_3*
T0"†