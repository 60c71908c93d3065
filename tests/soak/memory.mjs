// Resident memory over the run.

const ROWS = 12
// Allocators keep some of what a burst took, so a little growth is not a leak.
const [SLACK_SHARE, SLACK_MIB] = [0.2, 8]

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1]

/** Samples each member once a second until `stop()`. Gives `{ stop(), table(), growth(member) }`. */
export function watchMemory(members) {
  const samples = []
  const timer = setInterval(() => samples.push(new Map(members.map((member) => [member, member.residentMiB()]))), 1000)
  const edge = (index, parts) => Math.floor((index * samples.length) / parts)
  const part = (member, index, parts) => samples.slice(edge(index, parts), edge(index + 1, parts)).flatMap((sample) => sample.get(member) ?? [])

  return {
    stop: () => clearInterval(timer),
    /** Each member's peak in each twelfth of the run. */
    table() {
      const line = (cells) => cells.map((cell) => String(cell).padStart(11)).join('')
      const peaks = (row) => members.map((member) => Math.max(0, ...part(member, row, ROWS)).toFixed(1))
      const rows = Array.from({ length: ROWS }, (_, row) => line([`${edge(row + 1, ROWS)} s`, ...peaks(row)]))
      return [line(['up to', ...members.map(({ name }) => name)]), ...rows].join('\n')
    },
    /** Compares the last quarter's median with the first half's peak, by when the caches and buffers have filled. */
    growth(member) {
      const [early, late] = [Math.max(...part(member, 0, 2)), median(part(member, 3, 4))]
      return { name: member.name, early, late, isFlat: late <= early * (1 + SLACK_SHARE) + SLACK_MIB }
    },
  }
}
