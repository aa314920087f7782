"""Links C for macOS with clang and lld, with the install names and rpaths that Bazel's Apple toolchains write."""

load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "artifact_name_pattern", "feature", "flag_group", "flag_set", "tool_path")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

_LIBRARIES = ["c++-link-dynamic-library", "c++-link-nodeps-dynamic-library"]
_LINKS = ["c++-link-executable"] + _LIBRARIES

def _flags(name, actions, **group):
    return feature(name = name, enabled = True, flag_sets = [flag_set(actions = actions, flag_groups = [flag_group(**group)])])

def _config(ctx):
    rpaths = "runtime_library_search_directories"
    unused = ["cpp", "gcov", "ld", "nm", "objdump", "strip"]
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = "mac",
        target_system_name = "arm64-apple-macos",
        target_cpu = "darwin_arm64",
        target_libc = "macosx",
        compiler = "clang",
        tool_paths = [tool_path(name = "gcc", path = "/usr/bin/clang-19"), tool_path(name = "ar", path = "/usr/bin/llvm-ar-19")] +
                     [tool_path(name = name, path = "/bin/false") for name in unused],
        artifact_name_patterns = [artifact_name_pattern(category_name = "dynamic_library", prefix = "lib", extension = ".dylib")],
        features = [
            _flags("target", ["c-compile"] + _LINKS, flags = ["--target=arm64-apple-macos12", "-fno-stack-protector"]),
            _flags("linker", _LINKS, flags = ["-fuse-ld=lld", "-L" + ctx.label.package]),
            _flags("archiver_flags", ["c++-link-static-library"], flags = ["rcs", "%{output_execpath}"]),
            _flags("archive_members", ["c++-link-static-library"], iterate_over = "libraries_to_link", flags = ["%{libraries_to_link.name}"]),
            _flags("install_name", _LIBRARIES, flags = ["-Wl,-install_name,@rpath/%{runtime_solib_name}"]),
            _flags(rpaths, _LINKS, iterate_over = rpaths, expand_if_available = rpaths, flags = ["-Wl,-rpath,@loader_path/%{" + rpaths + "}"]),
        ],
    )

config = rule(_config)
