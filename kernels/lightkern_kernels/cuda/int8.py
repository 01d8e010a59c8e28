def prefers_int8() -> bool:
    return False
