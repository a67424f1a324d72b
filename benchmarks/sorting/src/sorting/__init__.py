from sorting._C import merge_sort, radix_sort

__all__ = ["merge_sort", "radix_sort"]
