"""Reads and edits the dynamic tables of a 64-bit ELF file, without dyldoc's help."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PT_LOAD, PT_DYNAMIC, SHT_DYNSYM = 1, 2, 11
DT_PLTRELSZ, DT_STRTAB, DT_SYMTAB, DT_RPATH, DT_JMPREL, DT_BIND_NOW, DT_RUNPATH, DT_FLAGS = 2, 5, 6, 15, 23, 24, 29, 30
DT_FLAGS_1, DT_VERDEF, DT_VERDEFNUM = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFD
DF_BIND_NOW, DF_1_NOW, VER_FLG_BASE = 8, 1, 1
STB_GLOBAL, STV_HIDDEN, EM_AARCH64, R_X86_64_JUMP_SLOT = 1, 2, 183, 7
ENTRY_SIZE = 24
"""Of a symbol, and of a relocation."""


class Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


class Symbol(NamedTuple):
    offset: int
    name: str
    binding: int
    is_defined: bool


def elf_hash(name: str) -> int:
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value


class Elf:
    """The edits change `data`, and not the file."""

    def __init__(self, path: Path) -> None:
        self.data = bytearray(path.read_bytes())
        table, size, count = struct.unpack_from("<32xQ14xHH", self.data)
        self.segments = [Segment(*struct.unpack_from("<I4xQQ8xQ", self.data, table + i * size)) for i in range(count)]
        self.tags: dict[int, int] = {}
        for segment in self.segments:
            if segment.kind == PT_DYNAMIC:
                for tag, value in struct.iter_unpack("<qQ", self.data[segment.offset : segment.offset + segment.size]):
                    if not tag:
                        break
                    self.tags[tag] = value

    def table(self, tag: int) -> int:
        """The offset in the file of the table that a tag points to."""
        address = self.tags[tag]
        loaded = (item for item in self.segments if item.kind == PT_LOAD)
        return next(item.offset + address - item.address for item in loaded if 0 <= address - item.address < item.size)

    def string(self, index: int) -> str:
        start = self.table(DT_STRTAB) + index
        return self.data[start : self.data.index(0, start)].decode(errors="replace")

    def symbols(self) -> Iterator[Symbol]:
        table, size, count = struct.unpack_from("<40xQ10xHH", self.data)
        sections = (struct.unpack_from("<4xI24xQ", self.data, table + index * size) for index in range(count))
        for step in range(0, sum(length for kind, length in sections if kind == SHT_DYNSYM), ENTRY_SIZE):
            offset = self.table(DT_SYMTAB) + step
            name, info, section = struct.unpack_from("<IBxH", self.data, offset)
            yield Symbol(offset, self.string(name), info >> 4, section != 0)

    def imports(self) -> set[str]:
        """Without the weak ones, which may be missing."""
        return {item.name for item in self.symbols() if not item.is_defined and item.binding == STB_GLOBAL}

    def exports(self) -> set[str]:
        return {item.name for item in self.symbols() if item.is_defined}

    def binds_lazily(self, name: str) -> bool:
        tags = self.tags
        is_eager = DT_BIND_NOW in tags or tags.get(DT_FLAGS, 0) & DF_BIND_NOW or tags.get(DT_FLAGS_1, 0) & DF_1_NOW
        if is_eager or DT_JMPREL not in tags:
            return False
        start, symbols = self.table(DT_JMPREL), list(self.symbols())
        slots = struct.iter_unpack("<8xII8x", self.data[start : start + tags[DT_PLTRELSZ]])
        return any(kind == R_X86_64_JUMP_SLOT and symbols[index].name == name for kind, index in slots)

    def run_path(self) -> list[str]:
        index = self.tags.get(DT_RUNPATH, self.tags.get(DT_RPATH))
        return [] if index is None else self.string(index).split(":")

    def drop_first_letter(self, offset: int) -> None:
        """Renames by moving an index into the string table, since other names may share the string itself."""
        struct.pack_into("<I", self.data, offset, struct.unpack_from("<I", self.data, offset)[0] + 1)

    def drop_symbol(self, name: str) -> None:
        for symbol in list(self.symbols()):
            if symbol.is_defined and symbol.name == name:
                self.drop_first_letter(symbol.offset)
                # So that the library's own references to it still bind.
                self.data[symbol.offset + 5] = STV_HIDDEN

    def versions(self) -> dict[str, int]:
        """The symbol versions that it defines, each with the offset of its definition."""
        found, step = {}, 0
        for _ in range(self.tags.get(DT_VERDEFNUM, 0)):
            offset = self.table(DT_VERDEF) + step
            flags, names, following = struct.unpack_from("<2xH8xII", self.data, offset)
            if not flags & VER_FLG_BASE:
                found[self.string(struct.unpack_from("<I", self.data, offset + names)[0])] = offset
            step += following
        return found

    def drop_version(self, name: str) -> None:
        offset = self.versions()[name]
        struct.pack_into("<I", self.data, offset + 8, elf_hash(name[1:]))
        self.drop_first_letter(offset + struct.unpack_from("<I", self.data, offset + 12)[0])

    def truncate(self) -> None:
        """Cuts in the middle of the largest loaded segment."""
        segment = max((item for item in self.segments if item.kind == PT_LOAD), key=lambda item: item.size)
        del self.data[segment.offset + segment.size // 2 :]

    def make_foreign(self) -> None:
        struct.pack_into("<H", self.data, 18, EM_AARCH64)
