// Pages that wait on a gateway's socket, and ask that gateway for their answer when they are hinted.
import { once } from 'node:events'
import WebSocket from 'ws'
import { decodeAnswer } from '../support/records.mjs'
import { times } from '../support/wait.mjs'

const SOCKETS = 200

class Browser {
  #waiting = new Map()

  constructor(gateway, ledger) {
    Object.assign(this, { gateway, ledger })
    this.socket = new WebSocket(`ws://127.0.0.1:${gateway.process.port}/app/sidefetch?protocol=7`)
    // A socket that fails shows in the ledger, as pages that were not told.
    this.socket.on('error', () => {}).on('message', (text) => this.#receive(JSON.parse(text)))
    this.greeted = once(this.socket, 'message')
  }

  watch(entry) {
    entry.hasPage = true
    this.#waiting.set(entry.request.channel, entry)
    this.#send('pusher:subscribe', { channel: entry.request.channel })
  }

  #send(event, data) {
    this.socket.send(JSON.stringify({ event, data }))
  }

  async #receive({ event, channel }) {
    if (event === 'pusher:ping') this.#send('pusher:pong', {})
    const entry = event === 'poll' && this.#waiting.get(channel)
    if (!entry) return
    entry.pageHeard = true
    this.#waiting.delete(channel)
    this.#send('pusher:unsubscribe', { channel })
    const answer = await this.#poll(entry).catch(() => undefined)
    // A gateway that cannot reach the store has no answer to give, but it must never give a wrong one.
    if (!answer) return
    entry.pageAnswered = true
    this.ledger.noteAnswer(entry, decodeAnswer(answer))
  }

  async #poll({ request, sentAt }) {
    const { status, json } = await this.gateway.post('/v1/fetch?publish=false', { ...request, asked_at: sentAt })
    return status === 200 ? json : undefined
  }
}

/** Opens sockets on all gateways, and gives a function that has the next of them wait for an entry. */
export async function openPages(gateways, ledger) {
  const browsers = times(SOCKETS, (index) => new Browser(gateways[index % gateways.length], ledger))
  await Promise.all(browsers.map((browser) => browser.greeted))
  let count = 0
  return (entry) => browsers[count++ % SOCKETS].watch(entry)
}
