/* With opcodes, the function is bound lazily and the variable at launch. */
int printf(const char *format, ...);
int shape_area(int side);
extern const int shape_corners;

int main(void) {
    printf("%d %d\n", shape_area(3), shape_corners);
    return 0;
}
