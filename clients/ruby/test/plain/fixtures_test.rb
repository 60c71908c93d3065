# frozen_string_literal: true

require "test_helper"
require "sidefetch"

class FixturesTest < Minitest::Test
  def self.each_case(file, promise, &check)
    JSON.parse(File.read(File.expand_path("../../../../tests/fixtures/#{file}.json", __dir__), encoding: "UTF-8"))
        .each_with_index do |fixture, index|
      define_method("test_#{promise}: #{fixture['name']} (#{index})") { instance_exec(fixture, &check) }
    end
  end

  each_case("keys", "the key is the daemon's") do |fixture|
    request = Sidefetch::Request.from(fixture["request"])

    assert_equal fixture["text"], Sidefetch::Key.text(request.fields)
    assert_equal fixture["digest"], request.digest
  end

  each_case("records", "a stored record is read") do |fixture|
    record = Sidefetch::Record.parse(fixture["stored_base64"].unpack1("m"))

    assert_equal fixture["fields"], record.fields
    assert_equal fixture["body_base64"].unpack1("m"), record.body
  end

  each_case("answers", "the same record answers as in the daemon") do |fixture|
    lookup = Sidefetch::Wait.new.lookup(Sidefetch::Request.from(fixture["request"], url: "https://example.com/"))
    record = fixture["record"] && Sidefetch::Record.new(fixture["record"], "")
    answer = Sidefetch::Answer.new(record, lookup, fixture["now"])

    assert_equal fixture.values_at("gets", "publish"), [answer.gets.name, answer.publish?]
  end

  READINGS = {
    "SIDEFETCH_TIMEOUT" => ->(config) { (config.timeout * 1000).round },
    "SIDEFETCH_POLL_FALLBACK" => ->(config) { (config.poll_fallback * 1000).round },
    "MEMCACHE_TLS" => :memcache_tls.to_proc,
    "SIDEFETCH_NAMESPACE" => ->(config) { Sidefetch::Settings.namespace("SIDEFETCH_NAMESPACE", config.namespace) },
    "PUSHER_URL" => lambda do |config|
      pusher = Sidefetch::Pusher.new(config.pusher_url)
      { events: pusher.url.origin + pusher.events_path, key: pusher.key, secret: pusher.url.password }
    end,
    "AMQP_URL" => lambda do |config|
      broker = Sidefetch::Settings.broker("AMQP_URL", config.amqp_url)
      broker.to_h.slice(:port, :vhost, :user, :password).merge(host: broker.host.delete("[]"))
    end,
    "MEMCACHE_SERVERS" => lambda do |config|
      Sidefetch::Settings.memcache_servers("MEMCACHE_SERVERS", config.memcache_servers).map { _1.to_h.except(:login) }
    end
  }.freeze

  each_case("settings", "a setting is read as the daemon reads it") do |fixture|
    name, text, value = fixture.values_at("name", "text", "value")
    read = -> { JSON.parse(JSON.generate(READINGS.fetch(name).call(Sidefetch::Configuration.new(name => text)))) }
    next assert_equal(value, read.call) unless value.nil?

    assert_includes assert_raises(Sidefetch::ConfigurationError, &read).message, name
  end

  def test_a_damaged_record_is_a_miss
    gzip = %({"state":"ready","fetched_at":1,"fresh_until":2,"encoding":"gzip"}\nnot gzip)

    ["", "\x04\bi\x06", "\xFF\n", "[]\n", %({"state":"ready"}\n), gzip].each do |stored|
      assert_nil Sidefetch::Record.parse(stored)
    end
  end
end
