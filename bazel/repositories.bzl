"""Setup for a WORKSPACE file. See README.md."""

load("//private:host.bzl", "host_dyldoc")
load("//private:pinned.bzl", "declare_pinned")

def dyldoc_register_toolchains(binaries = []):
    """Registers the pinned programs, and then the one that is installed on this machine.

    Args:
      binaries: For each execution platform, a dict with `os`, `cpu`, `url` and `sha256`.
    """
    declare_pinned([struct(**pin) for pin in binaries])
    host_dyldoc(name = "dyldoc_host")
    native.register_toolchains("@dyldoc_pinned//:all", str(Label("//private:host_toolchain")))
