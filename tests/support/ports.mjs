// Loopback ports that stay ours while a server is stopped and started again.
import net from 'node:net'

// Below the ephemeral range, so that no outgoing connection takes one.
const [FIRST, BLOCK, BLOCKS] = [12_000, 50, 400]
const spare = []

function bind(port) {
  return new Promise((resolve) => {
    const server = net.createServer()
    server.on('error', () => resolve(null)).listen(port, '127.0.0.1', () => resolve(server))
  })
}

// Holding a block's first port keeps other test processes out of the block.
async function claimBlock() {
  const base = FIRST + BLOCK * Math.floor(Math.random() * BLOCKS)
  const lock = await bind(base)
  if (!lock) return
  lock.unref()
  for (let port = base + 1; port < base + BLOCK; port++) spare.push(port)
}

/** A port on 127.0.0.1 that nothing listens on and that no other test is given. */
export async function freePort() {
  for (;;) {
    while (spare.length === 0) await claimBlock()
    const port = spare.shift()
    const server = await bind(port)
    if (server) return new Promise((resolve) => server.close(() => resolve(port)))
  }
}

/** Whether 127.0.0.1 accepts a connection on `port`. */
export function listening(port) {
  return new Promise((resolve) => {
    const socket = net.connect(port, '127.0.0.1', () => {
      socket.destroy()
      resolve(true)
    })
    socket.on('error', () => resolve(false))
  })
}
