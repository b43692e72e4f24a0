/* Iterations first up to last of one loop, in iteration number outer of the loops around it. */
typedef struct { ptrdiff_t outer, first, last; } span;

/* Takes the next span from units, each of which is grain of a loop's size iterations. Returns 0 if none is left. */
INLINE int take_span(range *units, ptrdiff_t size, ptrdiff_t grain, span *s)
{
    if (units->first >= units->last) /* then size may be 0 */
        return 0;
    const ptrdiff_t per_loop = (size + grain - 1) / grain;
    const ptrdiff_t first = units->first % per_loop;
    const ptrdiff_t count = lesser(units->last - units->first, per_loop - first);
    *s = (span){units->first / per_loop, first * grain, lesser((first + count) * grain, size)};
    units->first += count;
    return 1;
}
