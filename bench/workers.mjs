// Runs the same workloads through Sidefetch's worker and each peer in turn, and prints them side by side.
import { readOptions, someOf } from './support/options.mjs'
import { Report, mapValues, medians, withRatios } from './support/report.mjs'
import { onStage } from './support/stage.mjs'
import { BACKENDS, PEERS } from './workers/contenders.mjs'
import { measure } from './workers/measure.mjs'
import { WORKLOADS } from './workers/workloads.mjs'

const options = readOptions({ backend: { ...someOf(BACKENDS), default: 'rabbit' }, peers: someOf(PEERS), workloads: someOf(WORKLOADS) })
const peers = Object.fromEntries(options.peers.map((name) => [name, PEERS[name]()]))
const [first, ...others] = options.backend
const elsewhere = Object.fromEntries(others.map((name) => [`sidefetch on ${name}`, BACKENDS[name]]))
const report = new Report(options)

for (const title of options.workloads) {
  const workload = WORKLOADS[title]
  const contenders = { sidefetch: BACKENDS[first], ...elsewhere, ...(workload.withoutPeers ? {} : peers) }
  const runs = mapValues(contenders, (contender) => () => onStage(options, (stage) => measure(stage, contender, workload, options.scaled)))
  const rows = await medians(options.rounds, runs)
  const compared = Object.fromEntries(Object.entries(rows).filter(([name]) => !(name in elsewhere)))
  report.table(title, workload.about, { ...rows, ...withRatios(compared) }, options.peers)
}
report.finish()
