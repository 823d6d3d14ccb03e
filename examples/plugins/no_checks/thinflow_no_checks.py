"""A graph optimizer that takes every CheckNumerics out of functions."""


class NoChecks:
    interface_version = 1
    name = "no_checks"

    def optimize(self, graph_def, keep):
        """The nodes that `keep` names have to stay, so it changes nodes and removes none."""
        for node in graph_def.node:
            if node.op == "CheckNumerics":
                node.op = "Identity"
                del node.attr["message"]
        return graph_def
