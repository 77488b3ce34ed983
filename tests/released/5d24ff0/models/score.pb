
;
xPlaceholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
F
ConstConst*
dtype0*)
value B"¥j×>·Çè>Ã=Ï½Á¾

yMatMulxConst*
T0"†