// Hints, heard as a page hears them. A `cache-` channel replays its hint, so most need no socket until the trouble is over.
import { once } from 'node:events'
import WebSocket from 'ws'

const CHANNELS_A_SOCKET = 100

export class Hints {
  #url
  #sockets = []
  #hints = new Map()
  heard = new Set()

  constructor(t, site) {
    this.#url = `${site.url.replace('http', 'ws')}/app/${site.key}?protocol=7`
    t.after(() => this.#sockets.forEach((socket) => socket.terminate()))
  }

  /** Subscribes to those of the channels that are new. Resolves to a promise of each channel's hint. */
  async watch(channels) {
    const fresh = channels.filter((channel) => !this.#hints.has(channel))
    const resolvers = new Map()
    for (const channel of fresh) this.#hints.set(channel, new Promise((resolve) => resolvers.set(channel, resolve)))
    for (let first = 0; first < fresh.length; first += CHANNELS_A_SOCKET) {
      const socket = new WebSocket(this.#url, { handshakeTimeout: 30_000 })
      this.#sockets.push(socket.on('error', () => {}))
      socket.on('message', (frame) => {
        const { event, channel } = JSON.parse(frame)
        if (event === 'pusher:ping') socket.send('{"event":"pusher:pong","data":{}}')
        if (event !== 'poll') return
        this.heard.add(channel)
        resolvers.get(channel)()
      })
      await once(socket, 'message')
      for (const channel of fresh.slice(first, first + CHANNELS_A_SOCKET)) socket.send(JSON.stringify({ event: 'pusher:subscribe', data: { channel } }))
    }
    return channels.map((channel) => this.#hints.get(channel))
  }
}
