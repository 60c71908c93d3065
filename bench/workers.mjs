// Runs the same workloads through Sidefetch's worker and each peer in turn, and prints them side by side.
import { readOptions, someOf } from './support/options.mjs'
import { Report, mapValues, medians, withRatios } from './support/report.mjs'
import { onStage } from './support/stage.mjs'
import { PEERS, sidefetch } from './workers/contenders.mjs'
import { measure } from './workers/measure.mjs'
import { WORKLOADS } from './workers/workloads.mjs'

const options = readOptions({ peers: someOf(PEERS), workloads: someOf(WORKLOADS) })
const peers = Object.fromEntries(options.peers.map((name) => [name, PEERS[name]()]))
const report = new Report(options)

for (const title of options.workloads) {
  const workload = WORKLOADS[title]
  const contenders = { sidefetch, ...(workload.withoutPeers ? {} : peers) }
  const runs = mapValues(contenders, (contender) => () => onStage(options, (stage) => measure(stage, contender, workload, options.scaled)))
  report.table(title, workload.about, withRatios(await medians(options.rounds, runs)), options.peers)
}
report.finish()
