// The storm: a mix of the ingredients that a seed chooses and sizes.
import { seeded } from '../soak/random.mjs'
import * as trouble from './ingredients.mjs'

const [KiB, MiB] = [1024, 1024 * 1024]
const [SECONDS, MIDWAY] = [15, 7]

/** The plan for a seed: hosts that hang, three more troubles for neighbours, two for memory, and one change midway. */
export function stormPlan(seed) {
  const { between, pick, shuffled } = seeded(`${seed}:storm`)
  const whole = (low, high) => Math.round(between(low, high))
  const early = ([ingredient, sizes]) => [ingredient, sizes, between(0, 1.5)]
  const hosts = pick([5, 30, 200, 1500])

  const hanging = [trouble.hang, { hosts, urls: Math.ceil(whole(1000, 2000) / hosts), over: between(0.2, 3) }]
  const forNeighbours = [
    [trouble.answerThenHang, { hosts: whole(2, 4), urls: whole(300, 600), answered: whole(100, 250), apart: between(0.3, 0.8) }],
    [trouble.drip, { hosts: whole(1, 40), urls: whole(40, 200), sent: whole(1, 400) * KiB }],
    [trouble.drip, { hosts: whole(1, 20), urls: whole(20, 100), sent: whole(1, 200) * KiB, declared: whole(1, 8) * MiB }],
    [trouble.bigPages, { hosts: whole(50, 150) }],
    [trouble.lie, { hosts: whole(1, 20), urls: whole(100, 300), over: 12 }],
    [trouble.failOneUser, { perSecond: whole(30, 80), seconds: 13, status: pick([500, 502, 503]) }],
    [trouble.throttleOneUser, { urls: whole(300, 900), seconds: whole(6, 15) }],
    [trouble.redirect, { urls: whole(400, 1200), seconds: between(2, 6) }],
    [trouble.slowNames, { names: whole(300, 1200), over: 10 }],
  ]
  const forMemory = [
    [trouble.tinyRows, { urls: whole(1, 3) }],
    [trouble.bombs, { hosts: whole(1, 20), urls: whole(30, 100), encoding: pick(['br', 'br', 'gzip']) }],
    [trouble.refresh, { records: whole(100, 400) }],
    [trouble.hugeReply, { hits: whole(20, 60) }],
    [trouble.largeRequests, { hosts: whole(2, 30), urls: whole(200, 600), over: 3 }],
    [trouble.stalledUploads, { callers: whole(200, 500), over: 3 }],
    [trouble.stalledReaders, { callers: whole(30, 80), over: 3 }],
  ]
  const turning = [trouble.turn, { hosts: whole(1, 10), perSecond: whole(50, 150), seconds: SECONDS, after: MIDWAY, into: pick(['hang', 'hang', 'cut', 500, 503]) }]
  const recovering = [trouble.recover, { urls: whole(500, 1200), seconds: MIDWAY, healthyFrom: MIDWAY }]

  const parts = [hanging, ...shuffled(forNeighbours).slice(0, 3), ...shuffled(forMemory).slice(0, 2)].map(early)
  return { seconds: SECONDS, changesAt: MIDWAY, parts: [...parts, pick([turning, turning, recovering])] }
}
