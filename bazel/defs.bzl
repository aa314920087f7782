"""The rules and the aspect. See README.md."""

load("//private:aspect.bzl", _dyldoc_aspect = "dyldoc_aspect")
load("//private:cc_import.bzl", _dyldoc_cc_import = "dyldoc_cc_import")
load("//private:fixed_copy.bzl", _dyldoc_fixed_copy = "dyldoc_fixed_copy")
load("//private:genrule.bzl", _dyldoc_genrule = "dyldoc_genrule")
load("//private:test.bzl", _dyldoc_test = "dyldoc_test")
load("//private:toolchain.bzl", _dyldoc_toolchain = "dyldoc_toolchain")

dyldoc_aspect = _dyldoc_aspect
dyldoc_cc_import = _dyldoc_cc_import
dyldoc_fixed_copy = _dyldoc_fixed_copy
dyldoc_genrule = _dyldoc_genrule
dyldoc_test = _dyldoc_test
dyldoc_toolchain = _dyldoc_toolchain
