// Three workers and two gateways, each behind its own proxies to RabbitMQ and memcached.
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import { launch } from '../support/binary.mjs'
import { memcached } from '../support/memcached.mjs'
import { proxy } from '../support/proxy.mjs'
import { rabbitmq } from '../support/rabbitmq.mjs'

export const NAMESPACE = 'soak'

// Small enough that the backlog after an outage overflows into the lanes.
const CONCURRENCY = 300

/** One place in the fleet. Its process may be replaced; `lives` holds every one that it has had. */
class Member {
  lives = []

  constructor(role, number, links, secret) {
    Object.assign(this, { role, name: `${role} ${number}`, links, secret })
  }

  get process() {
    return this.lives.at(-1)
  }

  /** Whether it is acknowledging requests and keeping their hints in memory. */
  get hintsAreDown() {
    return this.process.log.split('\n').findLast((line) => line.includes('the hint exchange'))?.includes('not answering') ?? false
  }

  async start() {
    const env = {
      AMQP_URL: `amqp://guest:guest@127.0.0.1:${this.links.RabbitMQ.port}/%2f`,
      MEMCACHE_SERVERS: `127.0.0.1:${this.links.memcached.port}`,
      SIDEFETCH_NAMESPACE: NAMESPACE,
      SIDEFETCH_SECRET: this.secret,
      SIDEFETCH_ALLOW_NETWORKS: '127.0.0.0/8',
      SIDEFETCH_CONCURRENCY: CONCURRENCY,
    }
    this.lives.push(await launch([this.role], env))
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

/** Starts it all: `{ rabbit, store, workers, gateways, members, mortal, ready(), crashes(), backlog() }`. */
export async function startFleet() {
  // Room for every record, so that none is evicted.
  const [rabbit, store] = await Promise.all([rabbitmq(), memcached({ args: ['-m', 4096] })])
  const secret = randomBytes(16).toString('hex')
  const member = async (role, number) => {
    const started = new Member(role, number, { RabbitMQ: await proxy(rabbit.port), memcached: await proxy(store.port) }, secret)
    await started.start()
    return started
  }
  const workers = [await member('worker', 1), await member('worker', 2), await member('worker', 3)]
  const gateways = [await member('gateway', 1), await member('gateway', 2)]
  const members = [...workers, ...gateways]
  const crashed = (life) => life.log.includes('panicked at') || !(life.running || life.stoppedByUs)
  return {
    rabbit,
    store,
    workers,
    gateways,
    members,
    /** The first worker is never replaced, or a leak would have no time to show. */
    mortal: workers.slice(1),
    ready: () => Promise.all(members.map((each) => each.process.ready())),
    crashes: () => members.flatMap((each) => each.lives).filter(crashed),
    /** Messages in RabbitMQ, the unacknowledged included. */
    async backlog() {
      const queues = JSON.parse(await rabbit.ctl('list_queues', 'name', 'messages', '--formatter', 'json'))
      return queues.filter(({ name }) => name.startsWith(`${NAMESPACE}.`)).reduce((sum, { messages }) => sum + messages, 0)
    },
  }
}
