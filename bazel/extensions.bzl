"""The module extension that pins the dyldoc program. See README.md."""

load("//private:pinned.bzl", "PIN", "declare_pinned")

def _dyldoc(ctx):
    # The root module comes first, so its pins win.
    declare_pinned([pin for module in ctx.modules for pin in module.tags.binary])
    return ctx.extension_metadata(reproducible = True)

dyldoc = module_extension(
    _dyldoc,
    tag_classes = {"binary": tag_class(doc = "The program for one execution platform.", attrs = PIN)},
)
