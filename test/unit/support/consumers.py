"""Everything that the operator sweep can hand its output to."""

from operator_sweep import TARGETS

CONSUMERS = {consumer.name: consumer for consumer in TARGETS}
