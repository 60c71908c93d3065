// The soak: load and faults side by side, a wait for the backlog to clear, and the ledger.
import { randomInt } from 'node:crypto'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { binary } from '../support/binary.mjs'
import { until } from '../support/wait.mjs'
import { BACKENDS } from './backends.mjs'
import { faultsFor } from './faults.mjs'
import { startFleet } from './fleet.mjs'
import { Ledger } from './ledger.mjs'
import { sendLoad } from './load.mjs'
import { watchMemory } from './memory.mjs'
import { openPages } from './pages.mjs'
import { seeded } from './random.mjs'
import { report } from './report.mjs'
import { startWeb } from './web.mjs'
import { Witness } from './witness.mjs'

const USAGE = `Usage: bin/soak [--backend rabbit] [--requests 100000] [--rate 250] [--seed N]

Sends persistent requests to three workers and two gateways while it breaks them and their servers,
prints the ledger, and exits 1 if a promise was broken.

  --backend   rabbit, redis, or file, which is one \`serve\` on a data file.
  --requests  How many to send.
  --rate      The most to send a second. A small run goes slower, so that it meets every fault.
  --seed      Repeats a run's URLs and its order of faults, though not their timing.

SIDEFETCH_BIN names the binary; without it the release binary is built. RABBITMQ_SERVER names the
start script of another RabbitMQ, and REDIS_SERVER another Redis or Valkey.`

// About one round of all the faults.
const SHORTEST_LOAD_SECONDS = 150
const CALM_MS = 3000
const DRAIN_PATIENCE_SECONDS = 60

function readOptions() {
  const number = (value) => ({ type: 'string', default: String(value) })
  const options = { backend: { type: 'string', default: 'rabbit' }, requests: number(100_000), rate: number(250), seed: number(randomInt(1, 1e6)), help: { type: 'boolean' } }
  try {
    const { help, backend, ...given } = parseArgs({ options }).values
    if (help) {
      console.log(USAGE)
      process.exit(0)
    }
    for (const [name, text] of Object.entries(given)) if (!/^[1-9]\d*$/.test(text)) throw new Error(`--${name} takes a whole number above 0`)
    if (!Object.hasOwn(BACKENDS, backend)) throw new Error(`--backend takes one of ${Object.keys(BACKENDS).join(', ')}`)
    return { backend, requests: Number(given.requests), rate: Math.min(given.rate, given.requests / SHORTEST_LOAD_SECONDS), seed: given.seed }
  } catch (error) {
    console.error(`${error.message}\n\n${USAGE}`)
    process.exit(2)
  }
}

const { backend, requests, rate, seed } = readOptions()
const ledger = new Ledger()
const say = (text) => console.log(`${`${Math.round(performance.now() / 1000)} s`.padStart(7)}  ${text}`)
const progress = () => `${ledger.entries.size} sent, ${ledger.open.size} waiting`

// Whole rounds until the load ends; the first round is always finished.
async function strikeWhile(isLoading) {
  const random = seeded(`${seed}:faults`)
  const faults = faultsFor({ fleet, witness, random })
  for (let round = 0; round === 0 || isLoading(); round++) {
    for (const { name, deafensGateways, calmMs = CALM_MS, strike } of random.shuffled(faults)) {
      await sleep(calmMs)
      if (round > 0 && !isLoading()) return
      say(`${name} (${progress()})`)
      const fault = { name, deafensGateways, from: Date.now() }
      ledger.faults.push(fault)
      await strike()
      // A process says that it is ready until it has noticed a cut.
      await sleep(1000)
      await fleet.ready()
      await until('hints to flow again', () => !fleet.workers.some((worker) => worker.hintsAreDown), 60)
      fault.to = Date.now()
    }
  }
}

// Waits for as long as the count goes on falling, and resolves to where it stopped.
async function drain(count) {
  let left = await count()
  const fell = async () => {
    const before = left
    left = Math.min(left, await count())
    return left < before
  }
  while (left > 0 && (await until('progress', fell, DRAIN_PATIENCE_SECONDS).catch(() => false)));
  return left
}

function keepLogs() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'sidefetch-soak-'))
  for (const { name, lives } of fleet.members) fs.writeFileSync(`${dir}/${name.replace(' ', '-')}.log`, lives.map(({ log }) => log).join('\n'))
  fs.writeFileSync(`${dir}/faults.json`, JSON.stringify(ledger.faults, null, 2))
  console.log(`The processes' logs are in ${dir}`)
}

say(`${requests} requests at ${rate.toFixed(0)} a second, seed ${seed}, on ${backend}, with ${binary}`)
const fleet = await startFleet(await BACKENDS[backend]())
process.on('exit', (code) => code === 0 || keepLogs())
await fleet.ready()
const witness = new Witness(fleet, ledger)
await witness.listen()
const nextUrl = await startWeb(seeded(`${seed}:urls`), (url) => ledger.noteCall(url))
const watch = backend === 'file' ? () => {} : await openPages(fleet.gateways, ledger)
const memory = watchMemory(fleet.members)

let isLoading = true
const load = sendLoad({ fleet, ledger, requests, rate, nextUrl, watch }).then(() => (isLoading = false))
await Promise.all([load, strikeWhile(() => isLoading)])

say(`waiting for the rest (${progress()})`)
await drain(() => [...ledger.open].filter((entry) => entry.hintedAt || !entry.stranded).length)
const leftInQueue = await drain(() => fleet.backend.backlog(fleet))
await drain(() => ledger.where((entry) => entry.hasPage && !entry.pageHeard && !ledger.pageMayMiss(entry)).length)
await witness.caughtUp()
memory.stop()
process.exit(report({ ledger, fleet, memory, leftInQueue }) ? 0 : 1)
