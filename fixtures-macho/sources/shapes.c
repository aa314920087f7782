int shape_area(int side) { return side * side; }

#ifndef SHORT
const int shape_corners = 4;
#endif
