// A loopback TCP proxy that can stall and cut what passes through it.
import { once } from 'node:events'
import net from 'node:net'
import { freePort } from './ports.mjs'

/** Forwards to 127.0.0.1:`target`, a port or a function that gives one. Gives `{ port, stall(), resume(), cut() }`. A stall holds new connections too. */
export async function proxy(target) {
  const directions = new Map()
  let stalled = false

  function forward(from, to) {
    directions.set(from, to)
    from.on('error', () => {}).on('close', () => {
      directions.delete(from)
      to.destroySoon()
      // Nothing else would read it to its end.
      to.resume()
    })
    if (!stalled) from.pipe(to)
  }

  const server = net.createServer({ noDelay: true }, (client) => {
    const upstream = net.connect({ port: typeof target === 'function' ? target() : target, host: '127.0.0.1', noDelay: true })
    forward(client, upstream)
    forward(upstream, client)
  })
  const port = await freePort()
  await once(server.listen(port, '127.0.0.1').unref(), 'listening')
  return {
    port,
    stall() {
      stalled = true
      for (const [from, to] of directions) from.unpipe(to)
    },
    resume() {
      stalled = false
      for (const [from, to] of directions) if (!to.destroyed) from.pipe(to)
    },
    cut() {
      for (const socket of directions.keys()) socket.destroy()
    },
  }
}
