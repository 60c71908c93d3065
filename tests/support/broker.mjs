// What an app does with RabbitMQ, within one namespace.
import amqp from 'amqplib'
import { times } from './wait.mjs'

/** A client for the exchanges and queues of `namespace`. It connects on use, and again after the broker restarts. */
export class Broker {
  #url
  #link

  constructor(url, namespace) {
    this.#url = url
    this.namespace = namespace
    /** The queues that hold unfinished requests, without the namespace. */
    this.workQueues = ['requests', ...times(8, (lane) => `lane.${lane}`)]
  }

  /** An amqplib confirm channel. */
  async channel() {
    this.#link ??= this.#connect().catch((error) => {
      this.#link = undefined
      throw error
    })
    return (await this.#link).channel
  }

  async #connect() {
    const connection = await amqp.connect(this.#url, { noDelay: true })
    // An error also rejects the call that caused it.
    connection.on('error', () => {})
    const channel = await connection.createConfirmChannel()
    channel.on('error', () => {})
    channel.on('close', () => {
      this.#link = undefined
      setImmediate(() => connection.close().catch(() => {}))
    })
    return { connection, channel }
  }

  async #send(exchange, routingKey, message) {
    const channel = await this.channel()
    const bytes = Buffer.from(typeof message === 'string' ? message : JSON.stringify(message))
    await new Promise((resolve, reject) => {
      channel.publish(exchange, routingKey, bytes, { persistent: true }, (error) => (error ? reject(error) : resolve()))
    })
  }

  /** Publishes a persistent request (a string goes as it is), and resolves once the broker confirms it. */
  publish(request) {
    return this.#send(this.namespace, 'request', request)
  }

  /** Publishes to the hint exchange, as any program may. */
  hint(message) {
    return this.#send(`${this.namespace}.hints`, '', message)
  }

  /** Calls `listener` with each message on the hint exchange, until the connection ends. */
  async onHint(listener) {
    const channel = await this.channel()
    await channel.assertExchange(`${this.namespace}.hints`, 'fanout', { durable: true })
    const { queue } = await channel.assertQueue('', { exclusive: true })
    await channel.bindQueue(queue, `${this.namespace}.hints`, '')
    await channel.consume(queue, (message) => message && listener(message.content.toString()), { noAck: true })
  }

  /** `{ messageCount, consumerCount }` of the queue NAMESPACE.`name`. Unacknowledged messages are not counted. */
  async queue(name) {
    return (await this.channel()).checkQueue(`${this.namespace}.${name}`)
  }

  /** How many requests wait in RabbitMQ, delivered to nobody. */
  async backlog() {
    let count = 0
    for (const name of this.workQueues) count += (await this.queue(name)).messageCount
    return count
  }

  /** Takes one message from the queue NAMESPACE.`name`, or resolves to false. */
  async take(name) {
    return (await this.channel()).get(`${this.namespace}.${name}`, { noAck: true })
  }

  /** Deletes the namespace's queues and exchanges. */
  async clear() {
    const channel = await this.channel()
    for (const name of [...this.workQueues, 'rejected']) await channel.deleteQueue(`${this.namespace}.${name}`)
    for (const name of [this.namespace, `${this.namespace}.hints`, `${this.namespace}.fleet`]) await channel.deleteExchange(name)
  }

  async close() {
    await this.#link?.then(({ connection }) => connection.close()).catch(() => {})
  }
}
