"""Turns dequantize, op, quantize into integer ops."""
