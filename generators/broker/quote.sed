# Turns each line into a C string.
s/["\\]/\\&/g
s/.*/"&\\n"/
