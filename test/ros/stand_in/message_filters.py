"""What examples/draw_matches.py uses of message_filters, which the ROS wheels lack. Its topics are real."""

from collections import deque
from functools import partial


def seconds(message):
    return message.header.stamp.sec + 1e-9 * message.header.stamp.nanosec


class Subscriber:
    def __init__(self, node, kind, topic, qos_profile):
        self.subscribe = partial(node.create_subscription, kind, topic, qos_profile=qos_profile)


class ApproximateTimeSynchronizer:
    def __init__(self, subscribers, queue_size, slop):
        self._queues, self._slop = [deque(maxlen=queue_size) for _ in subscribers], slop
        for subscriber, queue in zip(subscribers, self._queues, strict=True):
            subscriber.subscribe(partial(self._add, queue))

    def registerCallback(self, callback):
        self._callback = callback

    def _add(self, own_queue, new):
        own_queue.append(new)
        near = [[old for old in queue if abs(seconds(old) - seconds(new)) < self._slop] for queue in self._queues]
        if all(near):
            self._callback(*(messages[0] for messages in near))
