// Holds 10,000 subscribed sockets on each Pusher-compatible server in turn, hints them, and prints the costs side by side.
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { freePort, listening } from '../tests/support/ports.mjs'
import { times } from '../tests/support/wait.mjs'
import { settle } from './support/hints.mjs'
import { batches } from './support/load.mjs'
import { readOptions } from './support/options.mjs'
import { Report, mapValues, medians, tally, withRatios } from './support/report.mjs'
import { subscribe, trigger } from './support/sockets.mjs'
import { APP, onStage } from './support/stage.mjs'
import { cpuMeter, residentKiB } from './support/usage.mjs'

const options = readOptions({ sockudo: { help: "The path of Sockudo's binary. Without it Sidefetch runs alone." } })
const [SOCKETS, SWEEPS] = [options.scaled(10_000), 20]
// For a server to finish starting before its memory is read.
const QUIET_MS = 1000

const sidefetch = (stage) => stage.addSidefetch('serve')

async function sockudo(stage) {
  const port = await freePort()
  const server = stage.addPeer([path.resolve(options.sockudo)], {
    HOST: '127.0.0.1',
    PORT: port,
    METRICS_ENABLED: false,
    METRICS_HOST: '127.0.0.1',
    RATE_LIMITER_ENABLED: false,
    QUEUE_DRIVER: 'memory',
    RUST_LOG: 'error',
    SOCKUDO_DEFAULT_APP_ENABLED: true,
    SOCKUDO_DEFAULT_APP_ID: APP.appId,
    SOCKUDO_DEFAULT_APP_KEY: APP.key,
    SOCKUDO_DEFAULT_APP_SECRET: APP.secret,
    SOCKUDO_DEFAULT_APP_MAX_CONNECTIONS: 2 * SOCKETS,
    SOCKUDO_DEFAULT_APP_MAX_BACKEND_EVENTS_PER_SECOND: 1_000_000,
    SOCKUDO_DEFAULT_APP_MAX_EVENT_CHANNELS_AT_ONCE: 100,
  })
  await server.until('it listens', () => listening(port))
  return Object.assign(server, { port })
}

async function measure(stage, startServer) {
  const server = await startServer(stage)
  await sleep(QUIET_MS)
  const emptyKiB = residentKiB(server)
  const channels = times(SOCKETS, (index) => `page-${Math.floor(index / 100)}-${index % 100}`)
  let delivered = 0
  for (const batch of batches(channels)) await Promise.all(batch.map((channel) => subscribe(stage, server.port, [channel], () => delivered++)))

  await stage.attach()
  const [cpu, began] = [cpuMeter([server]), performance.now()]
  // A sweep that falls short ends the run, and the rest count as lost.
  for (let sweeps = 0; sweeps < SWEEPS && delivered === sweeps * SOCKETS; sweeps++) {
    await trigger(server.port, channels)
    await settle(() => delivered, (sweeps + 1) * SOCKETS, 30)
  }
  return {
    ...tally(delivered, SWEEPS * SOCKETS),
    kiBPerSocket: (residentKiB(server) - emptyKiB) / SOCKETS,
    perSecond: (1000 * delivered) / (performance.now() - began),
    cpuUs: cpu() / delivered,
  }
}

const report = new Report(options)
const servers = { sidefetch, ...(options.sockudo && { sockudo }) }
const runs = mapValues(servers, (startServer) => () => onStage(options, (stage) => measure(stage, startServer)))
report.table('gateway', '10,000 sockets on a channel each, hinted 20 times', withRatios(await medians(options.rounds, runs)), ['sockudo'])
report.finish()
