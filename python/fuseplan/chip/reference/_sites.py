"""The places in a kernel's tree that have instructions, and what each waits for."""

from collections import defaultdict

from fuseplan.chip.reference._instructions import Site, Verb
from fuseplan.chip.reference._prices import Prices
from fuseplan.chip.reference._tree import Body, Room, Work


class Sites(dict[tuple[Verb, Room | Work], Site]):
    def __init__(self, top: Body, prices: Prices) -> None:
        chip = prices.chip
        self.barriers = {False: Site("barrier"), True: Site("barrier")}
        """The cores', and the shared buffer's."""
        self._writers: dict[Room, list[Site]] = defaultdict(list)
        self._readers: dict[Room, list[Site]] = defaultdict(list)
        self._computes: dict[Site, tuple[Work, list[Room]]] = {}
        """With the buffers that each reads. Rescales are among them."""

        rooms = [room for body in top.bodies() for room in body.rooms]
        for room in rooms:
            self._writers[room].append(self._new("load", room, prices.route(room)))
            self._new("store", room, prices.route(room))
            self._new("release", room, ())
        for work in top.works:
            if work.streamed_by:
                rescale = self._new("rescale", work, ("vector",))
                self._computes[rescale] = work, [work.streamed_by.target]
            units = prices.route(None) if work.unit == "dma" else (work.unit,)
            site = self._new("compute", work, units)
            site.fill = sum(chip.array) - 2 if work.unit == "matrix" and chip.overlap_passes else 0
            self._computes[site] = work, work.reads
            if work.merged_after:
                self._add_merge(work, prices.route(work.target))
        self._link_computes(chip.units_overlap)
        for room in rooms:
            if room.home:
                self._link_visits(room, room.home)
        for room in rooms:
            self._link_transfers(room)
            if room.softmax:
                self._needs_room(self["compute", room.softmax], room)

    def _new(self, verb: Verb, of: Room | Work, units: tuple[str, ...]) -> Site:
        tensor = (of.tensor if isinstance(of, Room) else of.made).name
        if isinstance(of, Work) and verb == "compute":
            self[verb, of] = Site(verb, of.op.name, of.op.table or "", units)
        else:
            self[verb, of] = Site(verb, f"{verb} {tensor}", tensor, units)
        return self[verb, of]

    def _add_merge(self, work: Work, route: tuple[str, ...]) -> None:
        self._new("gather", work, route).results.append(self["store", work.target])
        self._new("add", work, ("vector",)).results.append(self["gather", work])
        self._new("put", work, route).results.append(self["add", work])

    def _needs_room(self, site: Site, room: Room) -> None:
        if room.copies == 1:
            site.results.append(self.barriers[room.shared])
        else:
            site.copies.append(self["release", room])

    def _link_computes(self, units_overlap: bool) -> None:
        for site, (work, reads) in self._computes.items():
            self._writers[work.target].append(site)
            for room in reads:
                self._readers[room].append(site)
        self.barriers[False].results += self._computes
        for site, (work, reads) in self._computes.items():
            writers = (x for room in (*reads, work.target) for x in self._writers[room])
            site.results += [self.barriers[False], *(x for x in writers if x is not site)]
            site.ends += self._readers[work.target] if work.overwrites else ()
            self._needs_room(site, work.target)
            if work.body.loop and units_overlap:
                site.is_late = len({x.units for x in self._leading(site)}) > 1

    def _leading(self, site: Site) -> list[Site]:
        """A site, and the computes and rescales in its loop that lead to it."""
        computes = self._computes
        loop, found = computes[site][0].body, [site]
        for later in found:
            work, rooms = computes[later]
            makers = ((room.home or room).writer for room in rooms)
            before = [self["compute", maker] for maker in makers if maker]
            before += [self["rescale", work]] if work.streamed_by else []
            found += {x for x in before if computes[x][0] in loop.works and x not in found}
        return found

    def _writing(self, work: Work) -> Site:
        """The visit that leaves an op's values in its home."""
        return self["put", work] if work.merged_after else self["store", work.target]

    def _link_visits(self, room: Room, home: Room) -> None:
        visits = [self["load", room], self["store", room]]
        if room.writer:
            self._writers[home].append(self._writing(room.writer))
            if room.has_parts:
                visits += [self["gather", room.writer], self["put", room.writer]]
        else:
            self._readers[home].append(self["load", room])
            if home.writer:
                self["load", room].results.append(self._writing(home.writer))
        for visit in visits:
            self._needs_room(visit, home)
            visit.results.append(self["load", home])
        if home.copies == 1:
            self.barriers[True].results += visits

    def _link_transfers(self, room: Room) -> None:
        load, store, release = self["load", room], self["store", room], self["release", room]
        self._needs_room(load, room)
        for site in store, release:
            site.results += self._writers[room]
            site.ends += self._readers[room]
        release.results.append(store)
        if room.copies == 1:
            self.barriers[room.shared].results += [load, store]
