
>
imagePlaceholder*
dtype0*
shape:

yTanhimage*
T0"†