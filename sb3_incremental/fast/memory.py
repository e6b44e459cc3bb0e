"""Letting a recording's intermediate tensors share memory, so that more of them stay in the processor's cache."""

from collections import defaultdict

import torch as th

from sb3_incremental.fast.recorder import Call, address, tensors_in


def share_memory(calls: list[Call], returned: set[int]) -> None:
    """Move each result that is not ``returned`` into memory that an earlier one has finished with."""
    last_use = {address(tensor): number for number, call in enumerate(calls) for tensor in tensors_in(call)}
    # The new storage of each old address that is in use, and the unused storages by their size.
    homes: dict[int, th.UntypedStorage] = {}
    free: dict[int, list[th.UntypedStorage]] = defaultdict(list)
    moves = []

    def release(places: list[int]) -> None:
        for place in places:
            if place in homes:
                home = homes.pop(place)
                free[home.nbytes()].append(home)

    for number, call in enumerate(calls):
        tensors = tensors_in(call)
        moves += [(tensor, homes[address(tensor)]) for tensor in tensors if address(tensor) in homes]
        finished = [place for place in map(address, tensors) if last_use[place] == number]
        if _may_overwrite_its_input(call):
            release(finished)
        for output in tensors_in(call.outputs):
            storage = output.untyped_storage()
            if address(output) not in returned | call.reads() and storage.nbytes():
                spare = free[storage.nbytes()]
                homes[address(output)] = spare.pop() if spare else storage
                moves.append((output, homes[address(output)]))
        release(finished)
    for tensor, home in moves:
        tensor.set_(home, tensor.storage_offset(), tensor.shape, tensor.stride())


def _may_overwrite_its_input(call: Call) -> bool:
    """ReLU takes half the time in place."""
    if call.name != "relu":
        return False
    source = call.args[0]
    return source.storage_offset() == 0 and source.stride() == call.outputs[0].stride()
