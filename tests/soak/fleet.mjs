// A back end's processes, each behind its own proxies to the servers.
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import { launch } from '../support/binary.mjs'
import { proxy } from '../support/proxy.mjs'
import { NAMESPACE } from './backends.mjs'

// Small enough that the backlog after an outage overflows into the lanes.
const CONCURRENCY = 300

/** One place in the fleet. Its process may be replaced; `lives` holds every one that it has had. */
class Member {
  lives = []

  constructor(role, number, links, env) {
    Object.assign(this, { role, name: `${role} ${number}`, links, env })
  }

  get process() {
    return this.lives.at(-1)
  }

  /** Whether it is acknowledging requests and keeping their hints in memory. */
  get hintsAreDown() {
    return this.process.log.split('\n').findLast((line) => /the hint (exchange|channel)/.test(line))?.includes('not answering') ?? false
  }

  async start() {
    this.lives.push(await launch([this.role], this.env, this.process?.port))
  }

  /** Calls its HTTP API, and resolves to `{ status, json }`. */
  async post(path, body) {
    const response = await fetch(this.process.url + path, {
      method: 'POST',
      headers: { authorization: `Bearer ${this.env.SIDEFETCH_SECRET}`, 'content-type': 'application/json' },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(30_000),
    })
    return { status: response.status, json: await response.json() }
  }

  stop(signal) {
    this.process.stoppedByUs = true
    return this.process.kill(signal)
  }

  /** Undefined between two lives. */
  residentMiB() {
    try {
      return Number(fs.readFileSync(`/proc/${this.process.pid}/status`, 'utf8').match(/VmRSS:\s+(\d+)/)[1]) / 1024
    } catch {
      return undefined
    }
  }
}

/** Starts the processes of one of `BACKENDS`: `{ backend, workers, gateways, members, mortal, ready(), crashes() }`. */
export async function startFleet(backend) {
  const common = {
    SIDEFETCH_NAMESPACE: NAMESPACE,
    SIDEFETCH_SECRET: randomBytes(16).toString('hex'),
    SIDEFETCH_ALLOW_NETWORKS: '127.0.0.0/8',
    // A process that is alone gets the whole fleet's.
    SIDEFETCH_CONCURRENCY: backend.roles.includes('worker') ? CONCURRENCY : 3 * CONCURRENCY,
  }
  const members = []
  for (const role of backend.roles) {
    const [links, ports] = [{}, {}]
    for (const [name, { port }] of Object.entries(backend.servers)) {
      links[name] = await proxy(port)
      ports[name] = links[name].port
    }
    const member = new Member(role, members.filter((other) => other.role === role).length + 1, links, { ...common, ...backend.env(ports) })
    await member.start()
    members.push(member)
  }
  const workers = members.filter(({ role }) => role !== 'gateway')
  const crashed = (life) => life.log.includes('panicked at') || !(life.running || life.stoppedByUs)
  return {
    backend,
    workers,
    gateways: members.filter(({ role }) => role !== 'worker'),
    members,
    /** The first of several workers is never replaced, or a leak would have no time to show. */
    mortal: workers.length > 1 ? workers.slice(1) : workers,
    ready: () => Promise.all(members.map((each) => each.process.ready())),
    crashes: () => members.flatMap((each) => each.lives).filter(crashed),
  }
}
