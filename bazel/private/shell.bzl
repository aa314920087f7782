"""Finds the places in a genrule's `cmd` where a file of the build is started as a command.

The text is bash with Make variables in it, so the shell's own `$` is written `$$`. A place that is missed only leaves
a tool as a plain genrule would start it, whereas a wrong one would change what the command does. In doubt, none is
reported.
"""

visibility("//...")

_NAMES_A_FILE = ("$(location ", "$(locations ", "$(execpath ", "$(execpaths ", "$(rootpath ", "$(rootpaths ", "$<")

# After these words a command may follow.
_LEADERS = ("!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "exec", "env", "command", "nice", "nohup", "xargs")
_DECLARERS = ("export", "local", "readonly", "declare")

def _context(closer):
    """A list of commands: the whole text, or the inside of parentheses or backquotes."""
    return {
        "closer": closer,
        "word": None,  # where the current word starts
        "quote": None,  # the open quotation mark
        "expects": "command",  # or "argument", "declaration", "pattern", or "test" inside [[ ]]
        "is_redirected": False,  # the next word is a file for < or >
        "cases": 0,  # how many case statements are open
    }

def _assigned_name(word):
    name, equals, _ = word.partition("=")
    return name if equals and name.replace("_", "x").isalnum() else None

def _without_substitutions(word):
    """What a command substitution prints is unknown. It is taken for a file's name only where that is plain to see."""
    for resolver in ("realpath ", "readlink -f ", "dirname "):
        word = word.replace("$$(" + resolver, "(")
    kept, depth = [], 0
    word = "".join(word.split("`")[::2])
    for at, char in enumerate(word.elems()):
        if depth:
            depth += {"(": 1, ")": -1}.get(char, 0)
        elif char == "(" and word[:at].endswith("$$"):
            depth = 1
        else:
            kept.append(char)
    return "".join(kept)

def _names_a_file(word, variables):
    bare = _without_substitutions(word).replace('"', "")

    # A variable may hold a whole command line, whose first word is what is started.
    uses = [form.format(name) for name in variables for form in ("$${}", "$${{{}}}")]
    markers = [bare.find(marker) for marker in _NAMES_A_FILE if marker in bare]
    return bool(markers) and " " not in bare[:min(markers)] or any([bare.endswith(use) for use in uses])

def _end_word(context, text, end, variables, places):
    start = context["word"]
    if start == None:
        return
    word, expects = text[start:end], context["expects"]
    context["word"] = None
    name = _assigned_name(word)
    if context["is_redirected"]:
        context["is_redirected"] = False
    elif word.isdigit() and text[end:end + 1] in ("<", ">"):
        pass
    elif expects == "test":
        context["expects"] = "argument" if word == "]]" else "test"
    elif expects in ("command", "pattern") and word == "esac":
        context.update(expects = "argument", cases = context["cases"] - 1)
    elif expects in ("command", "declaration") and name:
        value = word[len(name) + 1:]
        if _names_a_file(value, variables) and not value.startswith("("):
            variables[name] = True
        else:
            variables.pop(name, None)
    elif expects != "command" or word in _LEADERS:
        pass
    elif word == "case":
        context.update(expects = "pattern", cases = context["cases"] + 1)
    else:
        context["expects"] = "test" if word == "[[" else "declaration" if word in _DECLARERS else "argument"
        if _names_a_file(word, variables):
            places.append(start)

def _after(text, mark, start):
    """The index just past the next `mark`, or the end."""
    found = text.find(mark, start)
    return len(text) if found < 0 else found + len(mark)

def _here_document(text, start):
    """The delimiter that follows `<<` at `start`."""
    word = text[start:].removeprefix("-").lstrip(" \t")
    for end in " \t\n;&|<>)".elems():
        word = word.partition(end)[0]
    return word.replace("'", "").replace('"', "").replace("\\", "")

def _after_documents(text, start, delimiters):
    for line in text[start:].split("\n"):
        if not delimiters:
            break
        start += len(line) + 1
        if line.lstrip("\t") == delimiters[0]:
            delimiters.pop(0)
    return start

def command_places(text):
    """The sorted indices of the command words that name a label's file, directly or through a shell variable."""
    stack, variables, places, delimiters = [_context(None)], {}, [], []
    resume = 0
    for at in range(len(text)):
        if at < resume:
            continue
        context, char, ahead = stack[-1], text[at], text[at:at + 4]
        quote, is_fresh = context["quote"], context["word"] == None
        if char == "`" and context["closer"] == "`":
            _end_word(stack.pop(), text, at, variables, places)
        elif not quote and ahead.startswith("\\\n") and is_fresh:
            resume = at + 2
        elif not quote and char == "#" and is_fresh:
            resume = _after(text + "\n", "\n", at) - 1
        elif not quote and ahead.startswith("((") and is_fresh:
            resume = _after(text, "))", at)
        elif not quote and char == "(" and context["expects"] not in ("pattern", "test"):
            # In NAME=( ) the words are data. After NAME() the function's body follows.
            inner = _context(")")
            if not is_fresh and text[at - 1] == "=":
                inner["expects"] = "test"
            elif text[at + 1:].lstrip(" ").startswith(")"):
                context.update(word = None, expects = "command")
            elif at and text[at - 1] in "<>":
                context["is_redirected"] = False
            elif not is_fresh:
                inner["expects"] = "test"
            stack.append(inner)
        elif not quote and char in " \t\n;&|<>()":
            _end_word(context, text, at, variables, places)
            if char == ")" and context["expects"] == "pattern":
                context["expects"] = "command"
            elif char == ")" and context["closer"] == ")":
                stack.pop()
            elif ahead.startswith("<<") and not ahead.startswith("<<<"):
                delimiters.append(_here_document(text, at + 2))
                context["is_redirected"] = True
                resume = at + (3 if ahead.startswith("<<-") else 2)
            elif char in "<>" or ahead.startswith("&>"):
                context["is_redirected"] = True
                resume = at + (3 if ahead.startswith("<<<") else 2 if ahead[1:2] in ("&", "|", ">") else 1)
            elif context["cases"] and ahead.startswith((";;", ";&")):
                context["expects"] = "pattern"
            elif char in "\n;&|" and context["expects"] not in ("pattern", "test"):
                context["expects"] = "command"
            if char == "\n":
                resume = _after_documents(text, at + 1, delimiters)
        else:
            if is_fresh:
                context["word"] = at
            if char == "\\":
                resume = at + (3 if ahead.startswith("\\$$") else 2)
            elif char == '"':
                context["quote"] = None if quote else char
            elif char == "'" and not quote:
                resume = _after(text, "'", at + 1)
            elif ahead.startswith("$$'") and not quote:
                resume = _after(text.replace("\\\\", "__").replace("\\'", "__"), "'", at + 3)
            elif ahead == "$$((":
                resume = _after(text, "))", at)
            elif ahead.startswith("$$(") or char == "`":
                stack.append(_context("`" if char == "`" else ")"))
                resume = at + (1 if char == "`" else 3)
            elif ahead.startswith("$${"):
                resume = _after(text, "}", at)
            elif char == "$":
                resume = _after(text, ")", at) if ahead.startswith("$(") else at + 2
    _end_word(stack[-1], text, len(text), variables, places)

    # If anything is still open, the text was misread.
    is_whole = len(stack) == 1 and not stack[0]["quote"]
    return sorted(places) if is_whole else []
