"""A strict reader of QPERFSTREAM, written apart from the encoder.

The real readers pass over short frames and crash on bad ids; this one asserts instead.
"""

import struct
import zlib
from collections import namedtuple

Location = namedtuple("Location", "address file pid line column parent")
Symbol = namedtuple("Symbol", "name binary path kernel inline")
Frame = namedtuple("Frame", "name binary file line")
Sample = namedtuple("Sample", "pid tid time cpu frames guessed kind cost fields")
Record = namedtuple("Record", "type pid tid time detail")

HEADER = b"QPERFSTREAM\0" + struct.pack("<i", 17)
TYPES = ("thread_start thread_end command location symbol string lost features error progress "
         "format attributes switch sample tracepoint").split()


class Body:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, layout):
        values = struct.unpack_from(">" + layout, self.data, self.at)
        self.at += struct.calcsize(">" + layout)
        return values[0] if len(values) == 1 else values

    def bytes(self):
        size = self.take("I")
        return b"" if size == 0xFFFFFFFF else self.take(f"{size}s")

    def list(self, item):
        return [item() for _ in range(self.take("I"))]


def split(data, length_layout):
    at = 0
    while at < len(data):
        size, = struct.unpack_from(length_layout, data, at)
        at += 4 + size
        assert at <= len(data), "a frame is cut short"
        yield data[at - size:at]


class Trace:
    ordered = True

    def __init__(self, data, encoding="qperfstream"):
        self.extended = encoding == "qperfstream-hotspot-1.6"
        self.has_parents = encoding != "qperfstream-creator"
        self.strings, self.locations, self.attributes = [], [], []
        self.samples, self.records, self.errors, self.shares = [], [], [], []
        self.symbols, self.formats = {}, {}
        self.time = 0
        for frame in self._frames(data):
            body = Body(frame)
            getattr(self, "_" + TYPES[body.take("B")])(body)
            assert body.at == len(frame), f"surplus bytes in {frame}"

    def _frames(self, data):
        assert data.startswith(HEADER)
        return split(data[len(HEADER):], "<I")

    def of_type(self, kind):
        return [record for record in self.records if record.type == kind]

    def _text(self, body):
        index = body.take("i")
        assert index >= -1
        return None if index == -1 else self.strings[index]

    def _when(self, body):
        pid, tid, time, cpu = body.take("IIQI")
        assert not self.ordered or (time >= self.time and cpu < 65536)
        self.time = time
        return pid, tid, time, cpu

    def _record(self, kind, body, detail):
        self.records.append(Record(kind, *self._when(body)[:3], detail()))

    def _thread_start(self, body):
        self._record("start", body, lambda: body.take("I") if self.has_parents else None)

    def _thread_end(self, body):
        self._record("end", body, lambda: None)

    def _command(self, body):
        self._record("command", body, lambda: self._text(body))

    def _lost(self, body):
        self._record("lost", body, lambda: body.take("Q") if self.extended else None)

    def _switch(self, body):
        self._record("switch", body, lambda: body.take("?"))

    def _string(self, body):
        assert body.take("i") == len(self.strings)
        self.strings.append(body.bytes().decode())

    def _location(self, body):
        assert body.take("i") == len(self.locations)
        location = Location(body.take("Q"), self._text(body), *body.take("Iiii"))
        assert -1 <= location.parent < len(self.locations)
        assert not self.extended or body.take("Q") == location.address
        self.locations.append(location)

    def _symbol(self, body):
        index = body.take("i")
        assert 0 <= index < len(self.locations) and index not in self.symbols
        fields = self._text(body), self._text(body), self._text(body), body.take("?")
        inline = None
        if self.extended:
            _, _, inline = body.take("QQ"), self._text(body), body.take("?")
            assert inline == (self.locations[index].parent != -1)
        self.symbols[index] = Symbol(*fields, inline)

    def _features(self, body):
        self.host, _, _, self.arch = (body.bytes().decode() for _ in range(4))
        body.take("II"), body.bytes(), body.bytes(), body.take("Q")
        self.command = body.list(body.bytes)
        assert self.command and body.take("6I") == (0,) * 6

    def _error(self, body):
        body.take("i")
        self.errors.append(body.bytes().decode("utf-16-be"))

    def _progress(self, body):
        self.shares.append(body.take("d"))

    def _format(self, body):
        index, system, name = body.take("i"), self._text(body), self._text(body)
        body.take("I")
        if self.extended:
            self._text(body)
        assert index not in self.formats
        self.formats[index] = f"{system}:{name}"

    def _attributes(self, body):
        assert body.take("i") == len(self.attributes)
        self.attributes.append((*body.take("IQ"), self._text(body), *body.take("?Q")))

    def _expand(self, index):
        """An instruction or call site has no symbol; its parent, a function's entry, has one."""
        while index != -1:
            assert index >= 0 and index not in self.symbols
            site = self.locations[index]
            symbol = self.symbols[site.parent]
            yield Frame(symbol.name, symbol.binary, site.file, site.line)
            index = self.locations[site.parent].parent

    def _variant(self, body):
        tag, null = body.take("I?")
        assert not null
        return body.bytes() if tag == 12 else body.take({4: "q", 5: "Q"}[tag])

    def _sample(self, body, traced=False):
        when = self._when(body)
        indexes = body.list(lambda: body.take("i"))
        frames = [frame for index in indexes for frame in self._expand(index)]
        guessed = body.take("B")
        (attributes, cost), = body.list(lambda: body.take("iQ"))
        perf_type, config, kind = self.attributes[attributes][:3]
        assert attributes >= 0 and (perf_type == 2) == traced
        fields = self._fields(body, config, kind) if traced else None
        self.samples.append(Sample(*when, frames, guessed, kind, cost, fields))

    def _fields(self, body, config, kind):
        assert self.formats[config] == kind
        assert not self.extended or body.take("I") == config
        return dict(body.list(lambda: (self._text(body), self._variant(body))))

    def _tracepoint(self, body):
        self._sample(body, traced=True)


class SavedTrace(Trace):
    """The file that Qt Creator saves: the same events, in compressed blocks, with threads first."""

    ordered = False

    def __init__(self, data):
        super().__init__(data, "qperfstream-creator")

    def _frames(self, data):
        magic = b"PTQFILE4.10\0"
        assert data.startswith(magic)
        for block in split(data[len(magic) + 4:], "<I"):
            yield from split(zlib.decompress(block[4:]), ">I")
