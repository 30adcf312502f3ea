from walmask_sdk import key, mask


@mask(version="1", collision_free=True)
def example(value: str, *, prefix: str = "user-") -> str:
    """A stable pseudonym"""
    # A digest needs the key, so nobody without it can test guesses against the result.
    return prefix + key.digest(value)[:10].hex()
