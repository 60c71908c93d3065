// Hears every hint and looks for its record, on connections that no proxy disturbs.
import { setTimeout as sleep } from 'node:timers/promises'
import amqp from 'amqplib'
import { decodeRecord, recordKey } from '../support/records.mjs'
import { NAMESPACE } from './fleet.mjs'

const QUEUE = 'witness'
const KEYS_A_GET = 200

export class Witness {
  #fleet
  #ledger
  #unchecked = []
  #turn = Promise.resolve()

  constructor(fleet, ledger) {
    this.#fleet = fleet
    this.#ledger = ledger
  }

  /** Resolves once it is listening. It connects again by itself. */
  async listen() {
    const connection = await amqp.connect(this.#fleet.rabbit.url, { noDelay: true })
    connection.on('error', () => {})
    try {
      const channel = (await connection.createChannel()).on('error', () => {})
      // Hints are transient, but a quorum queue keeps them through a restart. So one that is missing was never sent.
      await channel.assertQueue(QUEUE, { durable: true, arguments: { 'x-queue-type': 'quorum' } })
      await channel.bindQueue(QUEUE, `${NAMESPACE}.hints`, '')
      await channel.prefetch(2000)
      await channel.consume(QUEUE, (message) => {
        if (!message) return
        this.#hear(JSON.parse(message.content).channel)
        channel.ack(message)
      })
    } catch (error) {
      await connection.close().catch(() => {})
      throw error
    }
    connection.once('close', () => this.#listenAgain())
  }

  #listenAgain() {
    sleep(200).then(() => this.listen()).catch(() => this.#listenAgain())
  }

  #hear(channel) {
    const entry = this.#ledger.entries.get(channel)
    this.#ledger.hints++
    if (entry.hintedAt) return
    entry.hintedAt = Date.now()
    if (this.#unchecked.push(entry) > 1) return
    this.#inTurn(async () => {
      const entries = this.#unchecked.splice(0)
      await this.#mark(entries, 'found')
      for (const checked of entries) this.#ledger.open.delete(checked)
    })
  }

  /** Sets `flag` on each open entry that has a record now, and then runs `action` before any more hints are checked. */
  markStored(flag, action = () => {}) {
    return this.#inTurn(() => this.#mark([...this.#ledger.open], flag).then(action))
  }

  /** Resolves once every hint heard so far has been checked. */
  caughtUp() {
    return this.#turn
  }

  #inTurn(step) {
    return (this.#turn = this.#turn.then(step))
  }

  async #mark(entries, flag) {
    const keyOf = (entry) => recordKey(NAMESPACE, entry.request)
    for (let first = 0; first < entries.length; first += KEYS_A_GET) {
      const batch = entries.slice(first, first + KEYS_A_GET)
      const values = await this.#fleet.store.getMany(batch.map(keyOf))
      for (const entry of batch) {
        const value = values.get(keyOf(entry))
        if (!value) continue
        entry[flag] = true
        this.#ledger.noteAnswer(entry, decodeRecord(value))
      }
    }
  }
}
