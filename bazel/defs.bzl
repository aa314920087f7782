"""The module's whole interface, besides `//:toolchain_type`. See bazel/README.md."""

load("//private:fixed_copy.bzl", _dyldoc_fixed_copy = "dyldoc_fixed_copy")
load("//private:genrule.bzl", _dyldoc_genrule = "dyldoc_genrule")
load("//private:test.bzl", _dyldoc_test = "dyldoc_test")
load("//private:toolchain.bzl", _dyldoc_toolchain = "dyldoc_toolchain")

dyldoc_fixed_copy = _dyldoc_fixed_copy
dyldoc_genrule = _dyldoc_genrule
dyldoc_test = _dyldoc_test
dyldoc_toolchain = _dyldoc_toolchain
