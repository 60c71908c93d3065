// The servers and processes of one run. Every run gets new ones, so that none inherits a warm cache or a peak.
import { setTimeout as sleep } from 'node:timers/promises'
import { launch } from '../../tests/support/binary.mjs'
import { certificates } from '../../tests/support/certificates.mjs'
import { memcached } from '../../tests/support/memcached.mjs'
import { scratchDir, start } from '../../tests/support/processes.mjs'
import { times } from '../../tests/support/wait.mjs'
import { Hints } from './hints.mjs'
import { sum } from './usage.mjs'
import { HOSTS, hostAddress, pusherApi, upstream } from './web.mjs'

export const APP = { appId: '1', key: 'benchkey', secret: 'bench-secret-0123456789abcdef01234567' }
export const tls = await certificates(['DNS:localhost', ...times(HOSTS, (index) => `IP:${hostAddress(index)}`)])

// Enough for a peer to find its libraries. A developer's own servers and proxies must not reach it.
const INHERITED = Object.fromEntries(['PATH', 'HOME', 'LANG', 'GEM_HOME', 'GEM_PATH'].map((name) => [name, process.env[name]]))
const ATTACH_MS = 1000

class Stage {
  hints = new Hints()
  /** The processes that are measured, and the servers that work for them. */
  processes = []
  servers = []
  /** What every process gets. Each server that is added puts its address here. */
  env = {
    SSL_CERT_FILE: tls.caFile,
    NODE_EXTRA_CA_CERTS: tls.caFile,
    SIDEFETCH_ALLOW_NETWORKS: '127.0.0.0/8',
    SIDEFETCH_KEY: APP.key,
    SIDEFETCH_SECRET: APP.secret,
  }
  #sidefetches = []
  #cleanUps = []
  #options

  constructor(options) {
    this.#options = options
  }

  /** Clean-ups run last first. */
  after(cleanUp) {
    this.#cleanUps.unshift(cleanUp)
  }

  async addQueue(open) {
    this.queue = await open()
    this.servers.push(this.queue)
    Object.assign(this.env, this.queue.env)
    this.after(this.queue.clear)
  }

  async addMemcached() {
    const server = await memcached({ args: ['-m', 2048, '-c', 4096] })
    this.servers.push(server.process)
    this.env.MEMCACHE_SERVERS = server.address
    this.after(server.stop)
  }

  /** HTTPS on 20 hosts, unless `options` for `upstream` say otherwise. */
  async addWeb(options) {
    this.web = await upstream({ hosts: HOSTS, tls, ...options })
    this.after(this.web.close)
  }

  async addPusher() {
    const pusher = await pusherApi((channel) => this.hints.note(channel))
    this.env.PUSHER_URL = pusher.url
    this.after(pusher.close)
  }

  async addSidefetch(command) {
    const child = this.#adopt(await launch([command], { ...this.env, ...this.#options.env }))
    this.#sidefetches.push(child)
    await child.ready()
    return child
  }

  addPeer(command, env) {
    return this.#adopt(start(command, { env: { ...INHERITED, ...this.env, ...env }, cwd: scratchDir('peer') }))
  }

  #adopt(child) {
    this.processes.push(child)
    this.after(() => child.kill())
    return child
  }

  /** A metric's sum over the Sidefetch processes. */
  async metric(name) {
    return sum(await Promise.all(this.#sidefetches.map((child) => child.metric(`sidefetch_${name}`))))
  }

  /** A failed fetch is hinted like any other, so hints alone would not show it. */
  failed() {
    return this.metric('failures_total')
  }

  /** Starts the `--attach` command. It is interrupted when the run ends, before Sidefetch is stopped. */
  async attach() {
    if (!this.#options.attach || this.#sidefetches.length === 0) return
    const PID = this.#sidefetches.map((child) => child.pid).join(',')
    console.error(`measuring pid ${PID}`)
    const tool = start(['bash', '-c', this.#options.attach], { env: { ...process.env, PID } })
    this.after(async () => {
      await tool.kill('SIGINT')
      process.stderr.write(tool.log)
    })
    await sleep(ATTACH_MS)
  }

  async clear() {
    const complaints = this.#sidefetches.flatMap((child) => child.log.match(/^.*(WARN|ERROR|panicked).*$/gm) ?? [])
    for (const line of complaints.slice(0, 3)) console.error(`sidefetch logged: ${line}`)
    for (const cleanUp of this.#cleanUps) await cleanUp()
  }
}

/** Resolves to `measure(stage)`, and then clears the stage. An error carries the logs of the measured processes. */
export async function onStage(options, measure) {
  const stage = new Stage(options)
  try {
    return await measure(stage)
  } catch (cause) {
    const logs = stage.processes.map((child) => `${child.name}:\n${child.log.slice(-2000)}`)
    throw new Error([cause.message, ...logs].join('\n'), { cause })
  } finally {
    await stage.clear()
  }
}
