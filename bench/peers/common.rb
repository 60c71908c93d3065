# rubocop:disable all -- a peer is never edited, so that its figures stay comparable
# What the two Ruby peers share: the memcached markers and a signed Pusher trigger.
require "dalli"
require "digest"
require "json"
require "openssl"
require "uri"

PUSHER = URI(ENV.fetch("PUSHER_URL"))

def new_cache = Dalli::Client.new(ENV.fetch("MEMCACHE_SERVERS"), compress: false, socket_timeout: 10)

# Returns the URL's key, or nil where it is already stored or in flight.
def claim(cache, url)
  key = Digest::SHA256.hexdigest(url)
  key if !cache.get("response:#{key}") && cache.add("flight:#{key}", "1", 10, raw: true)
end

def store(cache, key, body)
  cache.set("response:#{key}", body, 300, raw: true)
  cache.delete("flight:#{key}")
end

# Returns the URL and body of a trigger.
def trigger(channels)
  body = JSON.generate(name: "poll", data: "{}", channels: channels)
  path = "#{PUSHER.path}/events"
  query = "auth_key=#{PUSHER.user}&auth_timestamp=#{Time.now.to_i}&auth_version=1.0&body_md5=#{Digest::MD5.hexdigest(body)}"
  signature = OpenSSL::HMAC.hexdigest("SHA256", PUSHER.password, "POST\n#{path}\n#{query}")
  ["http://#{PUSHER.host}:#{PUSHER.port}#{path}?#{query}&auth_signature=#{signature}", body]
end
