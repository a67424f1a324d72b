from unified._C import built_for, count_bits

__all__ = ["built_for", "count_bits"]
