// The faults. Each breaks something, holds it broken for a time that the seed chooses, and mends it.
import { setTimeout as sleep } from 'node:timers/promises'
import { times } from '../support/wait.mjs'

/** A list of `{ name, deafensGateways, calmMs, strike() }`. */
export function faultsFor({ fleet, witness, random }) {
  const { servers } = fleet.backend
  const hold = (low, high) => sleep(1000 * random.between(low, high))
  const links = (service) => fleet.members.map((member) => member.links[service])

  async function replaceWorker(signal) {
    const worker = random.pick(fleet.mortal)
    await worker.stop(signal)
    if (worker.hintsAreDown) await witness.markStored('stranded')
    await hold(0, 2)
    await worker.start()
  }

  async function stall(service, during) {
    links(service).forEach((link) => link.stall())
    await during()
    links(service).forEach((link) => link.resume())
  }

  // What a stall has held back is lost with the connection, so commands are cut off part-way.
  const cut = (service) => stall(service, () => hold(0.1, 0.5).then(() => links(service).forEach((link) => link.cut())))

  async function restartRabbit() {
    await servers.RabbitMQ.stop()
    await servers.RabbitMQ.start()
  }

  async function restartMemcached() {
    // Once nothing more can reach it, the witness notes exactly which records the restart takes.
    await sleep(1000)
    await witness.markStored('wiped', async () => {
      await servers.memcached.stop()
      links('memcached').forEach((link) => link.cut())
      await hold(1, 3)
      await servers.memcached.start()
    })
  }

  // Hints count as down after 5 s.
  async function alarm(during = () => {}) {
    await servers.RabbitMQ.ctl('set_vm_memory_high_watermark', '0.000001')
    await hold(7, 9)
    await during()
    await servers.RabbitMQ.ctl('set_vm_memory_high_watermark', '0.4')
  }

  // Redis keeps no hint for a witness that is away, so the processes are held off until it is back.
  async function killRedis() {
    await servers.Redis.stop()
    await stall('Redis', async () => {
      await hold(1, 3)
      await servers.Redis.start()
      await witness.listen()
    })
  }

  async function fillRedis() {
    await servers.Redis.command('CONFIG', 'SET', 'maxmemory', 1)
    await hold(4, 8)
    await servers.Redis.command('CONFIG', 'SET', 'maxmemory', 0)
  }

  async function freeze(child, low, high) {
    child.signal('SIGSTOP')
    await hold(low, high)
    child.signal('SIGCONT')
  }

  // The new process starts first, and waits for the data file.
  async function overlap() {
    const [serve] = fleet.workers
    const old = Object.assign(serve.process, { stoppedByUs: true })
    await serve.start()
    await hold(0.5, 1)
    await old.kill('SIGTERM')
  }

  const ofWorkers = [
    { name: 'kill a worker', strike: () => replaceWorker('SIGKILL') },
    { name: 'stop a worker with SIGTERM', strike: () => replaceWorker('SIGTERM') },
    // Longer than a lease and than the queue's heartbeats, so that it wakes to find its work taken over.
    { name: 'freeze a worker', strike: () => freeze(random.pick(fleet.workers).process, 16, 20) },
  ]
  const ofRabbit = [
    { name: 'restart RabbitMQ', deafensGateways: true, strike: restartRabbit },
    { name: 'stall RabbitMQ connections', deafensGateways: true, strike: () => stall('RabbitMQ', () => hold(3, 18)) },
    { name: 'cut RabbitMQ connections', deafensGateways: true, strike: () => cut('RabbitMQ') },
    { name: 'raise a memory alarm', strike: () => alarm() },
    { name: 'kill a worker in a memory alarm', strike: () => alarm(() => replaceWorker('SIGKILL')) },
    { name: 'restart memcached', strike: () => stall('memcached', restartMemcached) },
    { name: 'stall memcached connections', strike: () => stall('memcached', () => hold(2, 8)) },
    { name: 'cut memcached connections', strike: () => cut('memcached') },
  ]
  const ofRedis = [
    { name: 'kill Redis', deafensGateways: true, strike: killRedis },
    { name: 'freeze Redis', deafensGateways: true, strike: () => freeze(servers.Redis.process, 3, 12) },
    { name: 'fill Redis', strike: fillRedis },
    { name: 'stall Redis connections', deafensGateways: true, strike: () => stall('Redis', () => hold(3, 18)) },
    { name: 'cut Redis connections', deafensGateways: true, strike: () => cut('Redis') },
  ]
  const ofFile = [
    // Time to catch up first, since a request that is under way at four kills in a row rightly ends as `crashed`.
    ...times(4, () => ({ name: 'kill the process', calmMs: 10_000, strike: () => replaceWorker('SIGKILL') })),
    { name: 'replace the process, as a deploy does', strike: overlap },
  ]
  if (servers.RabbitMQ) return [...ofWorkers, ...ofRabbit]
  return servers.Redis ? [...ofWorkers, ...ofRedis] : ofFile
}
