"""What a rule must know about the repaired copies among its dependencies."""

visibility("//...")

CopiesInfo = provider(
    doc = "Describes the copies that a target and its dependencies have made.",
    fields = {
        "originals": "A depset of pairs: a copy or its `_solib` symlink, and the file that was copied.",
        "exclude": "A depset of the patterns in their `exclude` attributes.",
        "shared_only": "A depset of `LinkerInput`s for the imports that also have a static library, without it.",
    },
)

_ATTRIBUTES = ["data", "deps", "dynamic_deps", "implementation_deps", "srcs"]

def merge_copies(targets, originals = [], exclude = [], shared_only = []):
    """Returns the CopiesInfo of `targets`, with the given entries added."""
    infos = [target[CopiesInfo] for target in targets if type(target) == "Target" and CopiesInfo in target]
    return CopiesInfo(
        originals = depset(originals, transitive = [info.originals for info in infos]),
        exclude = depset(exclude, transitive = [info.exclude for info in infos]),
        shared_only = depset(shared_only, transitive = [info.shared_only for info in infos]),
    )

def _copies(target, ctx):
    if CopiesInfo in target:
        return []
    values = [getattr(ctx.rule.attr, name, None) for name in _ATTRIBUTES]
    return [merge_copies([item for value in values if type(value) == "list" for item in value])]

copies_aspect = aspect(_copies, attr_aspects = _ATTRIBUTES, doc = "Carries CopiesInfo through cc_library and the like.")

def sources(files, copies, name_of = lambda file: file.basename):
    """Says what to copy for each file, as a struct with the `file` to read and the `name` of its copy.

    For a file that is a repaired copy itself, its original is read, which has the names that other files ask for.
    """
    originals = dict(copies.originals.to_list())
    return [struct(file = originals.get(file, file), name = name_of(file)) for file in files]
