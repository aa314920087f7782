"""The dyldoc that is installed on this machine."""

visibility("//...")

def _host_dyldoc(ctx):
    # Asking for PATH makes Bazel look again when it changes.
    named = ctx.getenv("DYLDOC")
    program = ctx.path(named) if named else ctx.getenv("PATH") and ctx.which("dyldoc")
    if not program or not program.exists:
        fail("{}. Install dyldoc, give its absolute path with --repo_env=DYLDOC=FILE, or register a dyldoc_toolchain.".format(
            "DYLDOC is {}, which does not exist".format(named) if named else "dyldoc is not on PATH",
        ))

    # A link could lead to a place that the sandbox hides, such as /tmp.
    ctx.watch(program)
    copied = ctx.execute(["cp", program, "dyldoc"])
    if copied.return_code:
        fail(copied.stderr)
    ctx.file("BUILD.bazel", 'exports_files(["dyldoc"])\n')

host_dyldoc = repository_rule(_host_dyldoc, configure = True, local = True)
