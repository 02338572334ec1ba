"""A plug-in that switches the cycle collector off, and logs how many links are in memory in each round."""

import gc

import fedvul
from fedvul import events
from fedvul.runtime.deployment.grpc.link import Link

gc.disable()


@fedvul.register_method("link_census")
class LinkCensus(fedvul.Method):
    @fedvul.on(events.RoundFinished)
    @fedvul.on(events.Validated)
    def count(self, event):
        print("Links in memory:", sum(type(one) is Link for one in gc.get_objects()), flush=True)
