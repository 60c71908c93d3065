// The named loads, each of which once broke a promise.
import * as trouble from './ingredients.mjs'

const [KiB, MiB] = [1024, 1024 * 1024]

/** A plan: `seconds` of trouble, made of `parts`, each `[ingredient, sizes, the second at which it starts]`. */
const lasting = (seconds, ...parts) => ({ seconds, parts })

export const LOADS = {
  // The control: a line that breaks here is the machine's doing.
  calm: lasting(8),

  'hanging-hosts': lasting(9, [trouble.hang, { hosts: 30, urls: 120, over: 3 }]),
  'link-previews': lasting(9, [trouble.hang, { hosts: 2000, urls: 1 }]),
  'answer-then-hang': lasting(9, [trouble.answerThenHang, { hosts: 3, urls: 1800, answered: 800, apart: 1.2 }]),
  'drip-and-pages': lasting(12, [trouble.drip, { hosts: 1, urls: 1, sent: 100 * KiB }], [trouble.bigPages, { hosts: 500 }, 0.3]),
  'declared-drips': lasting(8, [trouble.drip, { hosts: 1, urls: 4, sent: 100 * KiB, declared: 8 * MiB }]),
  'one-user-fails': lasting(9, [trouble.failOneUser, { perSecond: 50, seconds: 9, status: 500 }]),
  'one-user-throttled': lasting(8, [trouble.throttleOneUser, { urls: 600, seconds: 11 }]),
  'short-links': lasting(11, [trouble.redirect, { urls: 2000, seconds: 5 }]),
  // The recovery is a change of its own, after which the host has 5 s to settle.
  'hang-and-recover': { ...lasting(14, [trouble.recover, { urls: 2000, seconds: 6, healthyFrom: 6 }]), changesAt: 6 },
  'slow-names': lasting(9, [trouble.slowNames, { names: 3000, over: 8 }]),

  'tiny-rows': lasting(8, [trouble.tinyRows, { urls: 1 }]),
  'brotli-windows': lasting(8, [trouble.bombs, { hosts: 10, urls: 100, encoding: 'br' }]),
  refreshes: lasting(9, [trouble.refresh, { records: 800 }]),
  'huge-reply': lasting(8, [trouble.hugeReply, { hits: 100 }]),
  'large-requests': lasting(9, [trouble.largeRequests, { hosts: 20, urls: 1200, over: 4 }]),
  'stalled-uploads': lasting(8, [trouble.stalledUploads, { callers: 800, over: 3 }]),
  'stalled-readers': lasting(8, [trouble.stalledReaders, { callers: 120, over: 3 }]),
}
