# frozen_string_literal: true

# One carrier's price for a parcel, or nil if it gave none. Each carrier has an API of its own.
class Quote
  CARRIERS = { swift: "Swift Parcel", secure: "Secure Freight", koeln: "Kölner Päckchen" }.freeze

  attr_reader :carrier, :price

  # Asks all at once. The timeout keeps a carrier that hangs from holding up the comparison for long.
  def self.for_parcel(kilograms, from: CARRIERS.keys)
    requests = from.map { |id| { url: Services.url("/#{id}/quote"), **request(id, kilograms) } }
    results = Sidefetch.get_many(requests, method: :post, idempotent: true, ttl: 10.minutes, timeout: 8.seconds)
    from.zip(results).map { |id, result| new(id, result) }
  end

  def self.request(id, kilograms)
    case id
    when :swift then { json: { kilograms: } }
    when :secure then { json: { kilograms: }, credential: :carrier }
    else { body: "<paket kg=\"#{kilograms}\"/>", headers: { "content-type" => "application/xml" } }
    end
  end

  def initialize(id, result)
    name, amount = id == :koeln ? from_xml(result) : from_json(result) unless result.failed?
    @carrier = name.presence || CARRIERS.fetch(id)
    @price = Float(amount.to_s, exception: false)&.then { |number| number if number.positive? && number.finite? }
  end

  private

  # A 200 may hold anything, such as a maintenance page.
  def from_json(result) = Hash.try_convert(Services.json(result))&.values_at("carrier", "price")

  def from_xml(result)
    offer = Nokogiri::XML(result.text, nil, "UTF-8")
    %w[firma preis].map { |name| offer.at_xpath("/angebot/#{name}")&.text }
  end
end
