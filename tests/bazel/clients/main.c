int printf(const char *format, ...);
int access(const char *path, int mode);
int ANSWER(void);

/* Prints a number from the libraries. With an argument, that file must exist too. */
int main(int count, char **arguments) {
    printf("%d\n", ANSWER());
    return count > 1 && access(arguments[1], 0);
}
