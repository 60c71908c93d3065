# frozen_string_literal: true

require "json"
require "rack"
require "securerandom"

# Stand-ins for other people's slow web services. GET /calls lists what they have been asked.
# Some go wrong on purpose: carriers for parcels of 3, 4 and 5 kg, and two of Carol's orders.
class SampleServices
  ROUTES = {
    %r{\APOST /swift/quote\z} => :swift_quote, %r{\APOST /secure/quote\z} => :secure_quote,
    %r{\APOST /koeln/quote\z} => :koeln_quote, %r{\APOST /oauth/token\z} => :token,
    %r{\AGET /orders(/\d+)?\z} => :orders, %r{\AGET /articles/} => :article, %r{\AGET /rates\z} => :rates,
    %r{\AGET /forecast\z} => :forecast, %r{\AGET /slow\z} => :slow
  }.freeze
  ORDERS = {
    "Bearer token-alice" => { 1 => "Teapot", 2 => "Green tea", 3 => "Two cups" },
    "Bearer token-bob" => { 1 => "Bicycle bell", 4 => "Inner tube" },
    "Bearer token-carol" => { 5 => "Notebook", 6 => :lost, 7 => :nonsense, 8 => "Fountain pen" }
  }.freeze
  ARTICLES = {
    "tea" => ["How to brew green tea", "Eighty degrees, two minutes."],
    "markup" => ["&lt;script&gt;alert(1)&lt;/script&gt;", "&lt;img src=x onerror=alert(2)&gt; stays text."]
  }.freeze
  CARRIER_LOGIN = %w[example-shop example-password].freeze
  USUAL_SECONDS = 0.4
  HANG_SECONDS = 30
  REMEMBERED_CALLS = 1000

  def initialize
    @token = SecureRandom.hex
    @calls = []
  end

  def call(env)
    request = Rack::Request.new(env)
    return json(@calls) if request.path == "/calls"

    @calls.push(request.fullpath).shift(@calls.size > REMEMBERED_CALLS ? 1 : 0)
    sleep request.GET.fetch("seconds", USUAL_SECONDS).to_f.clamp(0, 5)
    _, action = ROUTES.find { |pattern, _| pattern.match?("#{request.request_method} #{request.path}") }
    action ? send(action, request) : refusal(404)
  end

  private

  def swift_quote(request)
    weight = kilograms(request)
    weight == 4 ? nonsense : json({ carrier: "Swift Parcel", price: 4 + (2.5 * weight) })
  end

  def secure_quote(request)
    return refusal(401) unless authorization(request) == "Bearer #{@token}"

    json({ carrier: "Secure Freight", price: 12 + (0.5 * kilograms(request)) })
  end

  def koeln_quote(request)
    weight = request.body.read[/kg="(\d+)"/, 1].to_i
    return refusal(422) if weight == 3
    return nonsense if weight == 4

    sleep HANG_SECONDS if weight == 5
    xml = <<~XML
      <?xml version="1.0" encoding="ISO-8859-1"?>
      <angebot><firma>Kölner Päckchen</firma><preis>#{5 + (1.5 * weight)}</preis></angebot>
    XML
    [200, { "content-type" => "application/xml; charset=ISO-8859-1" }, [xml.encode("ISO-8859-1")]]
  end

  def token(request)
    basic = authorization(request).to_s.delete_prefix("Basic ").unpack1("m").split(":")
    return refusal(401) unless [basic, request.POST.values_at("client_id", "client_secret")].include?(CARRIER_LOGIN)

    json({ access_token: @token, token_type: "Bearer", expires_in: 3600 })
  end

  def orders(request)
    own = ORDERS[authorization(request)] or return refusal(401)
    id = request.path[/\d+/] or return json(own.keys)

    case (item = own[id.to_i])
    when String then json({ item:, status: "Shipped" })
    when :nonsense then nonsense
    else refusal(404)
    end
  end

  def article(request)
    name = request.path.split("/").last
    return [200, { "content-type" => "image/jpeg" }, ["\xFF\xD8\xFF"]] if name == "photo"

    title, description = ARTICLES[name] || (return refusal(name == "locked" ? 403 : 404))
    html = %(<!DOCTYPE html><title>#{title}</title><meta name="description" content="#{description}">)
    [200, { "content-type" => "text/html; charset=utf-8" }, [html]]
  end

  def rates(_request) = json({ usd: 1.08 })

  def forecast(request) = json({ city: request.GET["city"], celsius: request.GET["city"].to_s.sum % 30 }, "no-store")

  def slow(request)
    json({ seconds: request.GET["seconds"] }, request.GET["cache"] == "no-store" ? "no-store" : "max-age=60")
  end

  def authorization(request) = request.get_header("HTTP_AUTHORIZATION")

  def kilograms(request) = JSON.parse(request.body.read).fetch("kilograms")

  def json(value, cache = "max-age=60")
    [200, { "content-type" => "application/json", "cache-control" => cache }, [JSON.generate(value)]]
  end

  def nonsense = [200, { "content-type" => "text/html" }, ["<h1>Back soon</h1>"]]

  def refusal(status) = [status, { "content-type" => "text/html" }, ["<script>alert(#{status})</script>"]]
end
