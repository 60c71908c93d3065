// The faults. Each breaks something, holds it broken for a time that the seed chooses, and mends it.
import { setTimeout as sleep } from 'node:timers/promises'

/** A list of `{ name, deafensGateways, strike() }`. */
export function faultsFor({ fleet, witness, random }) {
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
    await fleet.rabbit.stop()
    await fleet.rabbit.start()
  }

  async function restartMemcached() {
    // Once nothing more can reach it, the witness notes exactly which records the restart takes.
    await sleep(1000)
    await witness.markStored('wiped', async () => {
      await fleet.store.stop()
      links('memcached').forEach((link) => link.cut())
      await hold(1, 3)
      await fleet.store.start()
    })
  }

  // Hints count as down after 5 s.
  async function alarm(during = () => {}) {
    await fleet.rabbit.ctl('set_vm_memory_high_watermark', '0.000001')
    await hold(7, 9)
    await during()
    await fleet.rabbit.ctl('set_vm_memory_high_watermark', '0.4')
  }

  // Longer than a lease and than RabbitMQ's heartbeats, so that it wakes to find its work taken over.
  async function freezeWorker() {
    const worker = random.pick(fleet.workers).process
    worker.signal('SIGSTOP')
    await hold(16, 20)
    worker.signal('SIGCONT')
  }

  return [
    { name: 'kill a worker', strike: () => replaceWorker('SIGKILL') },
    { name: 'stop a worker with SIGTERM', strike: () => replaceWorker('SIGTERM') },
    { name: 'freeze a worker', strike: freezeWorker },
    { name: 'restart RabbitMQ', deafensGateways: true, strike: restartRabbit },
    { name: 'stall RabbitMQ connections', deafensGateways: true, strike: () => stall('RabbitMQ', () => hold(3, 18)) },
    { name: 'cut RabbitMQ connections', deafensGateways: true, strike: () => cut('RabbitMQ') },
    { name: 'raise a memory alarm', strike: () => alarm() },
    { name: 'kill a worker in a memory alarm', strike: () => alarm(() => replaceWorker('SIGKILL')) },
    { name: 'restart memcached', strike: () => stall('memcached', restartMemcached) },
    { name: 'stall memcached connections', strike: () => stall('memcached', () => hold(2, 8)) },
    { name: 'cut memcached connections', strike: () => cut('memcached') },
  ]
}
