// Choices that a seed repeats.
import { createHash } from 'node:crypto'

/** `{ fraction(), between(low, high), pick(list), shuffled(list) }`, the same for the same `seed`. */
export function seeded(seed) {
  let draws = 0
  const fraction = () => createHash('sha256').update(`${seed}:${draws++}`).digest().readUInt32BE() / 2 ** 32
  return {
    fraction,
    between: (low, high) => low + fraction() * (high - low),
    pick: (list) => list[Math.floor(fraction() * list.length)],
    shuffled: (list) => list.map((item) => [fraction(), item]).sort(([a], [b]) => a - b).map(([, item]) => item),
  }
}
