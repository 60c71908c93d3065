// A DNS server on loopback. ANYTHING.127-1-2-3.storm.test is at 127.1.2.3, with one more address for each such label.
// A name that starts with `slow` takes its time.
import dgram from 'node:dgram'
import { once } from 'node:events'

const [HEADER, TYPE_A] = [12, 1]

/** The same origin under a name that only this server knows. */
export function named(label, origin) {
  const { hostname, port } = new URL(origin)
  return `http://${label}.${hostname.replaceAll('.', '-')}.storm.test:${port}`
}

function answer(query) {
  const labels = []
  let at = HEADER
  for (; query[at]; at += query[at] + 1) labels.push(query.toString('latin1', at + 1, at + 1 + query[at]).toLowerCase())
  const addresses = labels.filter((label) => /^127(-\d+){3}$/.test(label)).map((label) => label.split('-').map(Number))
  const found = query.readUInt16BE(at + 1) === TYPE_A ? addresses : []
  const header = [query[0], query[1], 0x81, addresses.length ? 0x80 : 0x83, 0, 1, 0, found.length, 0, 0, 0, 0]
  // A pointer to the question's name, type A, class IN, 60 s to live, and four bytes.
  const record = found.flatMap((address) => [0xc0, HEADER, 0, TYPE_A, 0, 1, 0, 0, 0, 60, 0, 4, ...address])
  return { isSlow: labels[0]?.startsWith('slow'), bytes: Buffer.from([...header, ...query.subarray(HEADER, at + 5), ...record]) }
}

/** Gives `{ address, calm(), stop() }`. After `calm` no name is slow. */
export async function nameserver({ slowMs = 4000 } = {}) {
  const socket = dgram.createSocket({ type: 'udp4', recvBufferSize: 4 << 20 })
  let delay = slowMs
  socket.on('message', (query, { address, port }) => {
    const { isSlow, bytes } = answer(query)
    const send = () => socket.send(bytes, port, address)
    if (isSlow) setTimeout(send, delay)
    else send()
  })
  await once(socket.bind(0, '127.0.0.1'), 'listening')
  return { address: `127.0.0.1:${socket.address().port}`, calm: () => void (delay = 0), stop: () => socket.close() }
}
