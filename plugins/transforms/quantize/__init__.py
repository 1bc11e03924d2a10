"""The transform `quantize`: a precision for each layer, chosen by measuring."""
