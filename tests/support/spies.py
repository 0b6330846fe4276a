"""Watch or break a pass from inside, in a way that the workbench does not take for a user's change to the model."""

from torch import nn


def before_calls(monkeypatch, modules, action):
    """Call `action` with the input of each call of these modules."""
    call = nn.Module.__call__
    watched = set(modules)

    def spied(module, *args, **kwargs):
        if module in watched:
            action(next(iter([*args, *kwargs.values()])))
        return call(module, *args, **kwargs)

    monkeypatch.setattr(nn.Module, "__call__", spied)


def widths(monkeypatch, *modules):
    """A list that gets the number of positions of each call of these modules."""
    seen = []
    before_calls(monkeypatch, modules, lambda hidden: seen.append(hidden.shape[1]))
    return seen
