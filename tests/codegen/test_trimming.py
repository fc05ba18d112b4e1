from dynamold.codegen.emit.trimming import trimmed

SOURCE = '''cdef enum:
    NONE = 0, SOME = 2

cdef int dead(int x) noexcept nogil: return x
cdef int alive(int x) noexcept nogil: return x
cdef int tested(int x) noexcept nogil: return x
cdef public int entry(int x) noexcept nogil:
    """It never calls dead."""
    if NONE > 0 and dead(x):
        x = dead(x)
    elif (NONE or SOME) and <int>x:
        x = alive(x)
    if tested(x) and NONE:
        x += 1
    for n in range(NONE):
        x = dead(x)
    if SOME:
        return x
    return dead(x)
'''


def test_only_what_cannot_run_is_dropped():
    text = trimmed(SOURCE)
    assert "dead(" not in text
    assert text.count("alive(") == text.count("tested(") == 2
    assert text.endswith("    if False: pass\n    return x")
